#include "kernels/cuda/delta/delta.h"

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "kernels/check.h"
#include "kernels/cuda/delta/kernels.h"

namespace weft::cuda::delta {
namespace {

constexpr std::string_view kPurpose = "DeltaNet's weights";

// Each row starts on a line of the cache.
int ScratchStride(const DeltaShape& shape) {
  constexpr int kLineFloats = 32;
  return RoundUp(shape.convolved() + kVectorFloats * shape.value_heads, kLineFloats);
}

std::vector<float> TapsByAge(const DeltaWeights& weights) {
  const size_t channels = weights.shape.convolved();
  WEFT_CHECK(weights.taps.size() == channels * DeltaShape::kTaps);
  std::vector<float> taps(weights.taps.size());
  for (size_t i = 0; i < taps.size(); ++i) {
    taps[i % DeltaShape::kTaps * channels + i / DeltaShape::kTaps] = weights.taps[i];
  }
  return taps;
}

}  // namespace

std::optional<std::string> Refuse(const DeltaShape& shape) {
  for (const auto& [name, size] : {std::pair{"key", shape.key_size}, {"value", shape.value_size}}) {
    if (std::ranges::count(kHeadSizes, size) > 0) continue;
    return std::string("on a GPU, DeltaNet's ") + name + " size must be 32, 64 or 128, and not " +
           std::to_string(size);
  }
  return std::nullopt;
}

size_t ScratchBytes(const DeltaShape& shape, int most_rows) {
  return sizeof(float) * ScratchStride(shape) * most_rows;
}

DeviceDelta::DeviceDelta(Context& context, const DeltaWeights& weights)
    : shape_(weights.shape),
      heads_in_a_row_(weights.heads_in_a_row()),
      norm_epsilon_(weights.norm.epsilon),
      taps_(Memory::CopyOf(context, TapsByAge(weights), kPurpose)),
      decay_rates_(Memory::CopyOf(context, weights.decay_rates, kPurpose)),
      step_biases_(Memory::CopyOf(context, weights.step_biases, kPurpose)),
      norm_scale_(Memory::CopyOf(context, weights.norm.scale, kPurpose)) {
  WEFT_CHECK(shape_.key_heads > 0 && shape_.value_heads % shape_.key_heads == 0);
  WEFT_CHECK(std::ssize(weights.decay_rates) == shape_.value_heads);
  WEFT_CHECK(std::ssize(weights.step_biases) == shape_.value_heads);
  WEFT_CHECK(std::ssize(weights.norm.scale) == shape_.value_size);
  WEFT_CHECK(weights.norm.kind == NormKind::kRms && weights.norm.bias.empty());
  if (const auto reason = Refuse(shape_)) context.Fail(*reason);
}

void DeviceDelta::Run(Context& context, const Operands& operands, const Memory& scratch) const {
  if (!context.ok()) return;
  const auto& [segments, states, state_layer, qkvz, gates, out] = operands;
  WEFT_CHECK(segments.count > 0 && states.page_bytes() >= shape_.cell_bytes());
  WEFT_CHECK(qkvz.dtype != DType::kF32 && out.dtype == qkvz.dtype && gates.dtype == DType::kF32);
  WEFT_CHECK(qkvz.columns == shape_.convolved() + shape_.values());
  WEFT_CHECK(gates.columns == 2 * shape_.value_heads && out.columns == shape_.values());
  WEFT_CHECK(gates.rows == qkvz.rows && out.rows == qkvz.rows);
  WEFT_CHECK(scratch.bytes() >= ScratchBytes(shape_, qkvz.rows));

  const Params params{
      .segments = segments.segments,
      .states = {.memory = states.data(),
                 .page_bytes = states.page_bytes(),
                 .pages = segments.pages,
                 .page_cells = static_cast<int>(states.page_bytes() / shape_.cell_bytes()),
                 .first_cell = state_layer * shape_.cells(),
                 .cell_floats = shape_.key_size * DeltaShape::kCellColumns},
      .key_size = shape_.key_size,
      .value_size = shape_.value_size,
      .value_heads = shape_.value_heads,
      .keys = shape_.keys(),
      .values = shape_.values(),
      .values_in_a_row = heads_in_a_row_ * shape_.value_size,
      .taps = taps_.as<float>(),
      .decay_rates = decay_rates_.as<float>(),
      .step_biases = step_biases_.as<float>(),
      .norm_scale = norm_scale_.as<float>(),
      .norm_epsilon = norm_epsilon_,
      .qkvz = qkvz,
      .gates = gates,
      .out = out,
      .scratch = scratch.as<float>(),
      .scratch_stride = ScratchStride(shape_)};
  const auto over = [count = segments.count](int channels) {
    return LaunchShape{dim3(count, CeilDiv(channels, kThreads * kVectorFloats)), dim3(kThreads)};
  };
  context.Launch(ConvolveKernel(qkvz.dtype), over(shape_.convolved()), params);
  context.Launch(RecurKernel(shape_.key_size),
                 {dim3(segments.sequences * params.matrix_cells()), dim3(kThreads)}, params);
  context.Launch(GatedNormKernel(qkvz.dtype), over(shape_.values()), params);
}

}  // namespace weft::cuda::delta
