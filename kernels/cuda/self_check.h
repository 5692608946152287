// Runs kernels on small inputs and compares them with kernels/reference, so that a chip, driver or
// compiler that gets one wrong is found before any answer depends on it.
#pragma once

#include <set>
#include <span>
#include <string>

#include "kernels/backend.h"
#include "kernels/cuda/attention/layout.h"
#include "kernels/cuda/base/context.h"
#include "kernels/cuda/experts/experts.h"
#include "kernels/cuda/matmul/matmul.h"
#include "kernels/cuda/ops/norm.h"
#include "kernels/cuda/tuning/choices.h"
#include "kernels/reference/reference.h"

namespace weft::cuda {

// Each method checks the kernels that its argument will use, unless an earlier call has. A mismatch
// fails the context, naming the kernel. These are the default kernels, with which tuning compares
// the others.
class SelfCheck {
 public:
  SelfCheck(Context& context, DType activations, const Choices& choices)
      : context_(context), dtype_(activations), choices_(choices) {}

  void Linear(const PackedLinear& layer, int most_rows);
  void Experts(const PackedExperts& layer, int most_rows);
  void Norm(const DeviceNorm& layer);
  void NormInMatmul(const PackedLinear& like, const DeviceNorm& norm);
  void HeadNorms(int width);
  void Attention(const AttentionShape& shape, const attention::RotaryView& rotary, bool int8,
                 bool norms_heads);
  void LatentAttention(const attention::RotaryView& rotary);
  void Delta(const DeltaShape& like);
  void Sampling();

 private:
  bool IsNew(const std::string& variant);
  void CheckMatmul(const PackedLinear& like, MatmulPlan plan, int rows);
  void CheckExperts(const PackedExperts& like, int tile, int rows, const std::string& kernel);
  void CheckEmbedding(const PackedLinear& like, const std::string& kernel);
  void Compare(const std::string& kernel, Tensor result, const reference::HostMatrix& expected,
               bool int8 = false);
  void Compare(const std::string& kernel, std::span<const float> result,
               std::span<const float> expected, float tolerance);

  Context& context_;
  DType dtype_;
  const Choices& choices_;
  std::set<std::string> checked_;
};

}  // namespace weft::cuda
