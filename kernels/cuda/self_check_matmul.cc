// The part of SelfCheck that tries the matmuls, routed or not.
#include <algorithm>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <variant>

#include "kernels/cuda/buffer.h"
#include "kernels/cuda/operands.h"
#include "kernels/cuda/self_check.h"

namespace weft::cuda {
namespace {

using reference::HostMatrix;

// What leads a layer down other paths of a kernel.
std::string TraitsOf(const PackedLinear& layer) {
  return " " + std::string(NameOf(layer.activation())) + " " +
         std::to_string(layer.matrix().group_units) + (layer.ordered_rows() > 0 ? " ordered" : "") +
         (layer.matrix().has_factors ? " factors" : "") + (layer.has_bias() ? " bias" : "") +
         (layer.matrix().pieces() > 1 ? " pieces" : "");
}

std::string TraitsOf(const RoutingView& routing) {
  return std::string(routing.score == Routing::Score::kSigmoid ? " sigmoid" : "") +
         (routing.renormalizes ? " renormalized" : "") + (routing.groups > 1 ? " groups" : "") +
         (routing.biases != nullptr ? " biased" : "");
}

// Just enough to have several pieces, if the real layer does.
int InputsLike(const PackedLinear& layer) {
  return Operands::InputsFor(layer, layer.matrix().pieces() > 1 ? 512 : 128);
}

}  // namespace

void SelfCheck::Linear(const PackedLinear& layer, int most_rows) {
  const PackedMatrix& matrix = layer.matrix();
  std::set<MatmulPlan> plans;
  for (int rows = 1; rows <= most_rows; ++rows) {
    const MatmulPlan plan = PlanMatmul(context_.device(), matrix, rows);
    if (plans.insert(plan).second && IsNew(Describe(layer, plan) + TraitsOf(layer))) {
      CheckMatmul(layer, plan, std::min(rows + 2, 130));
    }
  }
  const std::string embedding = std::string(NameOf(matrix.coding)) + " embedding";
  const bool may_be_table =
      layer.ordered_rows() == 0 &&
      (layer.activation() == Activation::kNone || layer.activation() == Activation::kSoftcap) &&
      matrix.can_be_table();
  if (may_be_table && IsNew(embedding)) CheckEmbedding(layer, embedding);
}

void SelfCheck::CheckMatmul(const PackedLinear& like, MatmulPlan plan, int rows) {
  Operands operands;
  const LinearWeights weights = operands.LayerLike(like, InputsLike(like));
  const PackedLinear layer(context_, weights, dtype_);
  const HostMatrix in = operands.Values(rows, layer.inputs());
  const auto device_in = ToDevice(context_, dtype_, in);
  const auto out = Output(context_, dtype_, rows, layer.outputs());
  MatmulScratchSize scratch;
  scratch.Include(plan, layer, rows);
  Matmul matmul(context_, scratch);
  matmul.Run(plan, layer, device_in->tensor(), out->tensor(), Combine::kStore);
  HostMatrix expected = reference::Linear(weights, in);
  Compare(Describe(like, plan), out->tensor(), expected);
  if (like.activation() != Activation::kNone || !IsNew("residual")) return;

  const HostMatrix earlier = operands.Values(rows, layer.outputs());
  const auto residual = ToDevice(context_, DType::kF32, earlier);
  matmul.Run(plan, layer, device_in->tensor(), residual->tensor(), Combine::kAdd);
  std::ranges::transform(expected.values, earlier.values, expected.values.begin(), std::plus());
  Compare(Describe(like, plan) + " into the residual", residual->tensor(), expected);
}

void SelfCheck::Experts(const PackedExperts& layer, int most_rows) {
  const std::string traits = TraitsOf(layer.routing()) + TraitsOf(layer.up()) + " " +
                             std::string(NameOf(layer.down().matrix().coding)) +
                             TraitsOf(layer.down());
  std::set<int> tiles;
  for (int rows = 1; rows <= most_rows; ++rows) {
    const int tile = ExpertTiles(context_.device(), layer, rows).front();
    if (!tiles.insert(tile).second) continue;
    const std::string kernel = "routed " + Describe(layer.up(), {tile});
    if (IsNew(kernel + traits)) CheckExperts(layer, tile, std::min(rows + 2, 20), kernel);
  }
}

void SelfCheck::CheckExperts(const PackedExperts& like, int tile, int rows,
                             const std::string& kernel) {
  Operands operands;
  const ExpertWeights weights = operands.ExpertsLike(like, InputsLike(like.up()));
  const PackedExperts layer(context_, weights, dtype_);
  const HostMatrix logits = operands.Values(rows, layer.routing().experts);
  const HostMatrix in = operands.Values(rows, layer.up().inputs());
  const auto device_logits = ToDevice(context_, DType::kF32, logits);
  const auto device_in = ToDevice(context_, dtype_, in);
  const auto out = Output(context_, DType::kF32, rows, layer.down().outputs());
  ExpertScratchSize scratch;
  scratch.Include(context_.device(), tile, layer, rows);
  cuda::Experts experts(context_, scratch);
  experts.Run(tile, layer, {device_logits->tensor(), device_in->tensor(), out->tensor()});
  Compare(kernel, out->tensor(), reference::Experts(weights, logits, in));
}

void SelfCheck::NormInMatmul(const PackedLinear& like, const DeviceNorm& norm) {
  const std::string kernel(kNormInMatmul);
  if (!context_.switches().tuning || choices_.IsDropped(kernel) || !IsNew(kernel)) return;
  const int width = Operands::InputsFor(like, 128);
  Operands operands;
  const NormWeights weights{norm.kind(), 1e-5f, operands.Floats(width)};
  const DeviceNorm small_norm(context_, weights);
  LinearWeights matrix = operands.LayerLike(like, width);
  if (auto* quantized = std::get_if<QuantizedMatrix>(&matrix.matrix))
    quantized->input_order.clear();
  const PackedLinear layer(context_, matrix, dtype_);
  const HostMatrix in = operands.Values(2, width);
  const auto device_in = ToDevice(context_, DType::kF32, in);
  const auto normed = Output(context_, dtype_, in.rows, width);
  const auto out = Output(context_, dtype_, in.rows, layer.outputs());
  Matmul(context_, {})
      .Run({}, layer, normed->tensor(), out->tensor(), Combine::kStore,
           PendingNorm{&small_norm, device_in->tensor(), normed->tensor()});
  // The matmul's reference takes the rounded inputs, once they have passed.
  HostMatrix inputs = reference::Norm(weights, in);
  Compare(kernel, normed->tensor(), inputs);
  Download(context_, normed->tensor(), inputs.values);
  Compare(kernel, out->tensor(), reference::Linear(matrix, inputs));
}

}  // namespace weft::cuda
