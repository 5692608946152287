// Arithmetic on f32 and f64. The approximate instructions are as exact as the host's library.
#include <cfenv>
#include <cmath>
#include <limits>

#include "tests/gpusim/ops/float.h"
#include "tests/gpusim/ops/lanewise.h"

namespace weft::gpusim {
namespace {

constexpr uint32_t kFlush = 1;
constexpr uint32_t kSaturate = 2;

template <typename T>
T Flushed(Variant mode, T value) {
  const T smallest = mode.bits & kFlush ? std::numeric_limits<T>::min() : 0;
  return std::abs(value) < smallest ? std::copysign(T{0}, value) : value;
}

template <typename T>
T Canonical(T value) {
  if constexpr (sizeof(T) == 4) return std::isnan(value) ? std::bit_cast<float>(0x7FFFFFFF) : value;
  return value;
}

template <typename Function, typename T, typename... Sources>
bool DecodeWith(Decoder& decoder, T (Function::*)(Sources...) const) {
  const uint32_t mode = decoder.Take("ftz") * kFlush + decoder.Take("sat") * kSaturate;
  if (mode == 0) return Lanewise(decoder, [](Sources... x) { return Canonical(Function()(x...)); });
  const auto with_modes = [](Variant modes, Sources... x) {
    const T result = Flushed(modes, Function()(Flushed(modes, x)...));
    return modes.bits & kSaturate ? Saturated(result) : Canonical(result);
  };
  return sizeof(T) == 4 && Lanewise(decoder, with_modes, mode);
}

template <typename Function>
bool Arithmetic(Decoder& decoder, Function /*function*/) {
  return DecodeWith(decoder, &Function::operator());
}

void RunWithRounding(Warp& warp, const Instruction& instruction, Mask lanes) {
  std::fesetround(instruction.offset);
  instruction.wrapped(warp, instruction, lanes);
  std::fesetround(FE_TONEAREST);
}

template <typename T>
bool DecodeRounded(Decoder& decoder, std::string_view name) {
  if (name == "add") return Arithmetic(decoder, [](T a, T b) { return a + b; });
  if (name == "sub") return Arithmetic(decoder, [](T a, T b) { return a - b; });
  if (name == "mul") return Arithmetic(decoder, [](T a, T b) { return a * b; });
  if (name == "fma") return Arithmetic(decoder, [](T a, T b, T c) { return std::fma(a, b, c); });
  decoder.TakeOneOf({"approx", "full"});
  if (name == "div") return Arithmetic(decoder, [](T a, T b) { return a / b; });
  if (name == "rcp") return Arithmetic(decoder, [](T a) { return 1 / a; });
  if (name == "sqrt") return Arithmetic(decoder, [](T a) { return std::sqrt(a); });
  return false;
}

template <typename T>
bool DecodeExact(Decoder& decoder, std::string_view name) {
  if (name == "neg") return Arithmetic(decoder, [](T a) { return -a; });
  if (name == "abs") return Arithmetic(decoder, [](T a) { return std::abs(a); });
  if (name == "min") return Arithmetic(decoder, [](T a, T b) { return Smaller(a, b); });
  if (name == "max") return Arithmetic(decoder, [](T a, T b) { return Larger(a, b); });
  if (name != "copysign") return false;
  return Lanewise(decoder, [](T sign, T magnitude) { return std::copysign(magnitude, sign); });
}

bool DecodeApproximate(Decoder& decoder, std::string_view name) {
  if (name == "ex2") return Arithmetic(decoder, [](float a) { return std::exp2(a); });
  if (name == "lg2") return Arithmetic(decoder, [](float a) { return std::log2(a); });
  if (name == "tanh") return Arithmetic(decoder, [](float a) { return std::tanh(a); });
  if (name == "sin") return Arithmetic(decoder, [](float a) { return std::sin(a); });
  if (name == "cos") return Arithmetic(decoder, [](float a) { return std::cos(a); });
  if (name == "rsqrt") return Arithmetic(decoder, [](float a) { return 1 / std::sqrt(a); });
  return false;
}

template <typename T>
bool DecodeAs(Decoder& decoder) {
  const std::string_view name = decoder.mnemonic();
  if (DecodeExact<T>(decoder, name)) return true;
  if (sizeof(T) == 4 && DecodeApproximate(decoder, name)) return decoder.Take("approx");
  if (!DecodeRounded<T>(decoder, name)) return false;
  constexpr int kModes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  if (const int rounding = decoder.TakeOneOf({"rn", "rz", "rm", "rp"}); rounding > 0) {
    Instruction& instruction = decoder.instruction();
    instruction.wrapped = std::exchange(instruction.run, RunWithRounding);
    instruction.offset = kModes[rounding];
  }
  return true;
}

}  // namespace

bool DecodeFloat(Decoder& decoder) {
  if (decoder.PeekType().kind != Type::kFloat) return false;
  return decoder.TakeType().bits == 32 ? DecodeAs<float>(decoder) : DecodeAs<double>(decoder);
}

}  // namespace weft::gpusim
