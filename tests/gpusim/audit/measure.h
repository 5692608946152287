// Runs the CUDA back end's operations on a simulated H100, and boils their counts down.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "kernels/backend.h"
#include "tests/gpusim/gpusim.h"
#include "tests/support/steps.h"

namespace weft::gpusim {

struct Measurement {
  int64_t working_blocks = 0;
  // Of the weights and the scales, or of the keys and values: the most times that either is read.
  double reads_per_byte = 0;
  // The narrowest load of those, or of a matmul's input.
  int load_bytes = 0;
  // In the loops that hold an mma and no loop that does.
  uint64_t bank_conflicts = 0;
  double instructions_per_mma = 0;
  // For whoever must mend a kernel: what those loops run, what conflicts, and the narrow loads.
  std::string details;
};

std::unique_ptr<Backend> OpenH100(DType activations);

void AddSequenceOfZeros(Batch& batch, int new_tokens, int context);

std::vector<LaunchCounts> CountStep(Backend& backend, Pipeline& pipeline, const Batch& batch,
                                    int64_t block_limit = INT64_MAX);

// What the kernels do does not depend on the weights, so they are zeros. 16 bits means dense.
LinearWeights BlankWeights(int inputs, int outputs, int bits, Activation activation);

// With a `block_limit`, only the ratios of loops and the widths of loads mean anything.
Measurement MeasureLinear(Backend& backend, const LinearLayer& layer, int inputs, int outputs,
                          int rows, int64_t block_limit);

// Of `sequences` alike, each with `new_tokens` at the end of `context` tokens.
Measurement MeasureAttention(Backend& backend, const AttentionShape& shape, bool int8_cache,
                             const RotaryTable& rotary, int sequences, int new_tokens, int context,
                             int64_t block_limit);

// The first two are in units of one expert's weights and scales.
struct ExpertReads {
  double touched = 0;
  double read = 0;
  int launches = 0;
  int64_t working_blocks = 0;  // Of the matmul that has fewer.
};

// Of a recorded step in which `sequences` decode. They take the first rows of `logits`, and the
// rest are there for the step's padding.
ExpertReads MeasureExperts(Backend& backend, const ExpertLayer& layer, const HostMatrix& logits,
                           int sequences);

// How many experts the first `rows` choose between them, by the reference.
int CountChosen(const Routing& routing, const HostMatrix& logits, int rows);

}  // namespace weft::gpusim
