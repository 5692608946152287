// What a model asks of the device, found by running its forward pass against a Step that only takes
// notes.
#pragma once

#include <optional>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/ops/norm.h"
#include "kernels/cuda/tuning/choices.h"

namespace weft::cuda {

// Each of these holds the operands of the first call of its shape, in the largest step.
struct MatmulCall {
  MatmulShape shape;
  std::vector<const PackedLinear*> layers;  // All that have the shape.
  std::optional<PendingNorm> norm;
  Tensor in;
  Tensor out;
  Combine combine = Combine::kStore;
};

struct ExpertsCall {
  ExpertsShape shape;
  std::vector<const PackedExperts*> layers;
  ExpertOperands operands;
};

struct AttentionCall {
  AttentionShape shape;
  AttentionOptions options;
  const attention::DeviceRotary* rotary = nullptr;
  KvCacheShape cache;
  Tensor qkv;
  Tensor out;
};

struct Survey {
  std::vector<MatmulCall> matmuls;
  std::vector<ExpertsCall> experts;
  std::vector<AttentionCall> attention;
};

// Queues nothing.
Survey TakeSurvey(const ForwardPass& pass, int tokens);

}  // namespace weft::cuda
