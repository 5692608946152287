#pragma once

#include <memory>
#include <utility>

#include "kernels/cpu/machine.h"

namespace weft::cpu {

struct HostNorm final : NormLayer {
  explicit HostNorm(NormWeights weights) : weights(std::move(weights)) {}
  size_t bytes() const override {
    return (weights.scale.size() + weights.bias.size()) * sizeof(float);
  }

  NormWeights weights;
};

// A batch runs within Submit. `blocks_per_row` is the most that any layer of `pass` needs.
std::unique_ptr<Pipeline> MakePipeline(Machine& machine, const PipelineShape& shape,
                                       int blocks_per_row, ForwardPass pass);

}  // namespace weft::cpu
