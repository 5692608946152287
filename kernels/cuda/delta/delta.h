// Step::DeltaRule, in three launches: the convolution, the recurrence and the gated norm. Only the
// second has to take a sequence's rows in turn.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "kernels/backend.h"
#include "kernels/cuda/base/context.h"
#include "kernels/cuda/base/memory.h"
#include "kernels/cuda/delta/segments.h"
#include "kernels/cuda/page_memory.h"

namespace weft::cuda::delta {

// Why the kernels cannot run that shape, if they cannot.
std::optional<std::string> Refuse(const DeltaShape& shape);

size_t ScratchBytes(const DeltaShape& shape, int most_rows);

struct Operands {
  DeviceSegments segments;
  const DevicePages& states;
  int state_layer = 0;
  Tensor qkvz;
  Tensor gates;
  Tensor out;
};

class DeviceDelta : public DeltaLayer {
 public:
  DeviceDelta(Context& context, const DeltaWeights& weights);

  size_t bytes() const override {
    return taps_.bytes() + decay_rates_.bytes() + step_biases_.bytes() + norm_scale_.bytes();
  }
  const DeltaShape& shape() const { return shape_; }

  void Run(Context& context, const Operands& operands, const Memory& scratch) const;

 private:
  DeltaShape shape_;
  int heads_in_a_row_;
  float norm_epsilon_;
  Memory taps_;
  Memory decay_rates_;
  Memory step_biases_;
  Memory norm_scale_;
};

}  // namespace weft::cuda::delta
