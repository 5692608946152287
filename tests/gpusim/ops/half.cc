// Arithmetic on f16 and bf16, alone or in pairs. It is done in f32, which has over twice their
// precision, so that rounding twice changes no sum and no product.
#include <bit>
#include <cmath>

#include "tests/gpusim/exec/decoder.h"
#include "tests/gpusim/ops/float.h"

namespace weft::gpusim {
namespace {

// The product is exact. The sum is rounded to odd, which makes the later rounding a correct one.
float FusedForHalves(float a, float b, float c) {
  const float product = a * b;
  const float sum = product + c;
  const float from_c = sum - product;
  const float error = (product - (sum - from_c)) + (c - from_c);
  const auto bits = std::bit_cast<uint32_t>(sum);
  const uint32_t inexact = std::abs(error) > 0;  // Not if it is NaN.
  const uint32_t too_large = inexact & (std::bit_cast<uint32_t>(error) ^ bits) >> 31;
  return std::bit_cast<float>((bits - too_large) | inexact);
}

// The variant is the format. A lone half is computed as a pair.
template <typename Function, int kSources>
void Run(Warp& warp, const Instruction& instruction, Mask lanes) {
  const auto format = static_cast<Half>(instruction.variant);
  Widened sources[kSources];
  for (int i = 0; i < kSources; ++i) {
    Widen(format, *OperandOf(warp, instruction, i + 1), sources[i]);
  }
  Widened result;
  for (int i = 0; i < 2 * kLanes; ++i) {
    float values[kSources];
    for (int source = 0; source < kSources; ++source) values[source] = sources[source].value[i];
    result.value[i] = Function()(values);
  }
  Lanes pairs;
  Narrow(format, result, pairs);
  Assign(*OperandOf(warp, instruction, 0), pairs, lanes);
}

template <int kSources, typename Function>
bool Halfwise(Decoder& decoder, Function /*function*/) {
  decoder.Write(32);
  for (int i = 0; i < kSources; ++i) decoder.Read(32);
  decoder.instruction().run = Run<Function, kSources>;
  return true;
}

}  // namespace

bool DecodeHalf(Decoder& decoder) {
  if (!decoder.PeekType().is_half()) return false;
  decoder.instruction().variant = static_cast<uint32_t>(decoder.TakeType().half());
  decoder.Take("rn");
  using In = const float*;
  const std::string_view name = decoder.mnemonic();
  if (name == "add") return Halfwise<2>(decoder, [](In x) { return x[0] + x[1]; });
  if (name == "sub") return Halfwise<2>(decoder, [](In x) { return x[0] - x[1]; });
  if (name == "mul") return Halfwise<2>(decoder, [](In x) { return x[0] * x[1]; });
  if (name == "min") return Halfwise<2>(decoder, [](In x) { return Smaller(x[0], x[1]); });
  if (name == "max") return Halfwise<2>(decoder, [](In x) { return Larger(x[0], x[1]); });
  if (name == "neg") return Halfwise<1>(decoder, [](In x) { return -x[0]; });
  if (name == "abs") return Halfwise<1>(decoder, [](In x) { return std::abs(x[0]); });
  if (name != "fma") return false;
  return Halfwise<3>(decoder, [](In x) { return FusedForHalves(x[0], x[1], x[2]); });
}

}  // namespace weft::gpusim
