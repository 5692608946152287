#pragma once

#include <cstddef>

#include "kernels/backend.h"
#include "kernels/cuda/base/context.h"
#include "kernels/cuda/base/memory.h"
#include "kernels/cuda/experts/kernels.h"
#include "kernels/cuda/matmul/packed_linear.h"

namespace weft::cuda {

class PackedExperts : public ExpertLayer {
 public:
  PackedExperts(Context& context, const ExpertWeights& weights, DType dtype);

  size_t bytes() const override {
    return up_.bytes() + down_.bytes() + biases_.bytes() + gains_.bytes();
  }

  const RoutingView& routing() const { return routing_; }
  const PackedLinear& up() const { return up_; }
  const PackedLinear& down() const { return down_; }

 private:
  RoutingView routing_;
  PackedLinear up_;
  PackedLinear down_;
  Memory biases_;
  Memory gains_;
};

}  // namespace weft::cuda
