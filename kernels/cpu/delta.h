// Gated DeltaNet, as three parallel loops that work in place in the step's rows: the convolution by
// sequence and head, the recurrence by sequence and cell, and the gated norm by row.
//
// A layer's state is its matrices' cells, as simd/delta.h lays them out, and then each convolved
// head's last inputs, [kTaps - 1][channels], end to end across the remaining cells.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernels/cpu/machine.h"
#include "kernels/cpu/norm.h"
#include "kernels/cpu/page_memory.h"

namespace weft::cpu {

struct PackedDelta final : DeltaLayer {
  static std::optional<std::string> Refuses(const DeltaShape& shape);

  explicit PackedDelta(const DeltaWeights& weights);

  size_t bytes() const override;

  DeltaShape shape;
  int heads_in_a_row;
  std::vector<float> taps;  // For each convolved head, [kTaps][channels].
  std::vector<float> decay_rates;
  std::vector<float> step_biases;
  HostNorm norm;
};

// The arguments of Step::DeltaRule, and what the pipeline adds to them.
struct DeltaCall {
  const Batch& batch;
  const PackedDelta& layer;
  const HostPages& pages;
  int state_pages;
  int state_layer;
  Tensor qkvz;
  Tensor gates;
  Tensor out;
};

void RunDeltaRule(Machine& machine, const DeltaCall& call);

}  // namespace weft::cpu
