#pragma once

#include <memory>
#include <utility>

#include "kernels/cpu/linear.h"

namespace weft::cpu {

struct HostNorm final : NormLayer {
  explicit HostNorm(NormWeights weights) : weights(std::move(weights)) {}
  size_t bytes() const override {
    return (weights.scale.size() + weights.bias.size()) * sizeof(float);
  }

  NormWeights weights;
};

// A batch runs within Submit. `needs` covers every layer that `pass` uses.
std::unique_ptr<Pipeline> MakePipeline(Machine& machine, const PipelineShape& shape,
                                       const LinearNeeds& needs, ForwardPass pass);

}  // namespace weft::cpu
