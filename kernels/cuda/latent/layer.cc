#include "kernels/cuda/latent/layer.h"

#include <cstdint>
#include <vector>

#include "kernels/check.h"
#include "kernels/half.h"

namespace weft::cuda::latent {
namespace {

// Lays out weight(head, output, input) as HeadMatrices has it.
template <typename Weight>
Memory Pack(Context& context, int heads, int outputs, int inputs, const Weight& weight) {
  std::vector<uint16_t> packed;
  packed.reserve(static_cast<size_t>(heads) * outputs * inputs);
  for (int head = 0; head < heads; ++head) {
    for (int output = 0; output < outputs; output += 16) {
      for (int input = 0; input < inputs; input += 16) {
        for (int i = 0; i < 16 * 16; ++i) {
          const int lane = i / 8;
          packed.push_back(weight(head, output + i / 4 % 2 * 8 + lane / 4,
                                  input + i / 2 % 2 * 8 + lane % 4 * 2 + i % 2));
        }
      }
    }
  }
  return Memory::CopyOf(context, packed, "weights");
}

}  // namespace

std::optional<std::string> Refuse(const LatentShape& shape) {
  using std::to_string;
  const std::string refusal = "the CUDA back end has no latent attention for ";
  if (shape.latent != kLatent || shape.rotated != kRotated) {
    return refusal + "a latent of " + to_string(shape.latent) + " with " +
           to_string(shape.rotated) + " rotated channels, only for " + to_string(kLatent) +
           " with " + to_string(kRotated);
  }
  const auto fits = [](int size) {
    return size > 0 && size % 16 == 0 && size <= kMostExpandInputs;
  };
  if (!fits(shape.key_size) || !fits(shape.value_size)) {
    return refusal + "keys of " + to_string(shape.key_size) + " and values of " +
           to_string(shape.value_size) + ", only for multiples of 16 up to " +
           to_string(kMostExpandInputs);
  }
  return std::nullopt;
}

DeviceLatent::DeviceLatent(Context& context, const LatentWeights& weights, DType dtype)
    : shape_(weights.shape), scale_(weights.scale), norm_(context, weights.norm) {
  if (const auto reason = Refuse(shape_)) context.Fail(*reason);
  if (!context.ok()) return;
  const DenseMatrix& matrix = weights.expansion;
  const size_t head_rows = shape_.key_size + shape_.value_size;
  WEFT_CHECK(norm_.kind() == NormKind::kRms && norm_.width() == kLatent && scale_ > 0);
  WEFT_CHECK(matrix.inputs == kLatent &&
             matrix.values.size() == shape_.heads * head_rows * kLatent * SizeOf(matrix.dtype));
  const auto weight = [&](int head, int row, int channel) {
    const size_t index = (head * head_rows + row) * kLatent + channel;
    const float value = LoadFloat(matrix.values.data(), matrix.dtype, index);
    return dtype == DType::kF16 ? FloatToF16(value) : FloatToBF16(value);
  };
  keys_ = Pack(context, shape_.heads, kLatent, shape_.key_size,
               [&](int head, int output, int input) { return weight(head, input, output); });
  values_ =
      Pack(context, shape_.heads, shape_.value_size, kLatent, [&](int head, int output, int input) {
        return weight(head, shape_.key_size + output, input);
      });
}

}  // namespace weft::cuda::latent
