#pragma once

#include <utility>

#include "kernels/check.h"
#include "kernels/cpu/kernels.h"

namespace weft::cpu {

class HostNorm final : public NormLayer {
 public:
  explicit HostNorm(NormWeights weights) : weights_(std::move(weights)) {}

  size_t bytes() const override {
    return (weights_.scale.size() + weights_.bias.size()) * sizeof(float);
  }

  static NormTask TaskFor(const NormLayer& layer) {
    const NormWeights& weights = static_cast<const HostNorm&>(layer).weights_;
    WEFT_CHECK(weights.bias.empty() || weights.bias.size() == weights.scale.size());
    return {weights.kind, weights.epsilon, static_cast<int>(weights.scale.size()),
            weights.scale.data(), weights.bias.empty() ? nullptr : weights.bias.data()};
  }

 private:
  NormWeights weights_;
};

}  // namespace weft::cpu
