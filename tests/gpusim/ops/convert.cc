// cvt. The common forms have handlers of their own; one slow handler does all the rest.
#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/half.h"
#include "tests/gpusim/ops/float.h"
#include "tests/gpusim/ops/lanewise.h"

namespace weft::gpusim {
namespace {

using Exact = long double;  // Holds every value of every type.
static_assert(std::numeric_limits<Exact>::digits >= 64);

enum Rounding : uint8_t { kNearest, kTowardZero, kDown, kUp };

// Kept in Instruction::offset.
struct Conversion {
  Type to;
  Type from;
  Rounding rounding;
  bool to_integral;
  bool flushes;
  bool saturates;
};

Exact RoundToIntegral(Exact value, Rounding rounding) {
  if (rounding == kNearest) return std::rint(value);
  if (rounding == kTowardZero) return std::trunc(value);
  return rounding == kDown ? std::floor(value) : std::ceil(value);
}

// To a float format of `digits` bits whose finite values lie below 2^max_exponent.
Exact RoundToFormat(Exact value, int digits, int max_exponent, Rounding rounding) {
  if (!std::isfinite(value) || value == 0) return value;
  const int unit = std::max(std::ilogb(value), 2 - max_exponent) - (digits - 1);
  const Exact rounded = std::ldexp(RoundToIntegral(std::ldexp(value, -unit), rounding), unit);
  const Exact largest = std::ldexp(1 - std::ldexp(Exact{1}, -digits), max_exponent);
  if (std::abs(rounded) <= largest) return rounded;
  const bool outward = rounding == kNearest || rounding == (value > 0 ? kUp : kDown);
  return std::copysign(outward ? std::numeric_limits<Exact>::infinity() : largest, value);
}

Exact Flushed(Exact value) {
  return std::abs(value) < std::numeric_limits<float>::min() ? value * 0 : value;
}

Exact ValueOf(const Lanes* from, int lane, Type type) {
  if (type.kind == Type::kF16) return F16ToFloat(Get<uint16_t>(from, lane));
  if (type.kind == Type::kBF16) return BF16ToFloat(Get<uint16_t>(from, lane));
  if (type == kF32) return Get<float>(from, lane);
  if (type.kind == Type::kFloat) return Get<double>(from, lane);
  const int unused = 64 - type.bits;
  const uint64_t top = (unused == 0 ? Get<uint64_t>(from, lane) : from->word[lane]) << unused;
  if (type.kind == Type::kSigned) return static_cast<int64_t>(top) >> unused;
  return top >> unused;
}

uint64_t IntegerBits(Exact value, const Conversion& conversion) {
  const auto [kind, bits] = conversion.to;
  if (std::isnan(value)) {
    return bits == 64 || conversion.from.bits == 64 ? uint64_t{1} << (bits - 1) : 0;
  }
  const Exact limit = std::ldexp(Exact{1}, bits - (kind == Type::kSigned));
  value = std::clamp(value, kind == Type::kSigned ? -limit : 0, limit - 1);
  return value < 0 ? static_cast<int64_t>(value) : static_cast<uint64_t>(value);
}

uint64_t FloatBits(Exact value, const Conversion& conversion) {
  const Type to = conversion.to;
  const Rounding rounding = conversion.rounding;
  if (conversion.saturates) value = Saturated(value);
  if (std::isnan(value)) return ~uint64_t{0} >> (65 - to.bits);
  if (to.kind == Type::kF16) return FloatToF16(RoundToFormat(value, 11, 16, rounding));
  if (to.kind == Type::kBF16) return FloatToBF16(RoundToFormat(value, 8, 128, rounding));
  if (to != kF32) return std::bit_cast<uint64_t, double>(RoundToFormat(value, 53, 1024, rounding));
  value = RoundToFormat(value, 24, 128, rounding);
  return std::bit_cast<uint32_t, float>(conversion.flushes ? Flushed(value) : value);
}

void ConvertAny(Warp& warp, const Instruction& instruction, Mask lanes) {
  const auto conversion = std::bit_cast<Conversion>(instruction.offset);
  Lanes* to = OperandOf(warp, instruction, 0);
  ForEachLane(lanes, [&](int lane) {
    Exact value = ValueOf(OperandOf(warp, instruction, 1), lane, conversion.from);
    if (conversion.flushes && conversion.from == kF32) value = Flushed(value);
    if (conversion.to_integral) value = RoundToIntegral(value, conversion.rounding);
    const uint64_t bits =
        conversion.to.is_integer() ? IntegerBits(value, conversion) : FloatBits(value, conversion);
    conversion.to.bits == 64 ? Set(to, lane, bits) : Set<uint32_t>(to, lane, bits);
  });
}

// The variant of these two is the format. The last source gives the low half.
void NarrowPair(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Lanes* high = OperandOf(warp, instruction, 1);
  const Lanes* low = OperandOf(warp, instruction, instruction.operand_count - 1);
  Widened floats;
  for (size_t lane = 0; lane < kLanes; ++lane) {
    floats.value[2 * lane] = Get<float>(low, lane);
    floats.value[2 * lane + 1] = Get<float>(high, lane);
  }
  Lanes pairs;
  Narrow(static_cast<Half>(instruction.variant), floats, pairs);
  Assign(*OperandOf(warp, instruction, 0), pairs, lanes);
}

void WidenLow(Warp& warp, const Instruction& instruction, Mask lanes) {
  Widened floats;
  Widen(static_cast<Half>(instruction.variant), *OperandOf(warp, instruction, 1), floats);
  Lanes low;
  for (size_t lane = 0; lane < kLanes; ++lane) Set(&low, lane, floats.value[2 * lane]);
  Assign(*OperandOf(warp, instruction, 0), low, lanes);
}

// Keeps the bits that both types have, extended by the sign of the narrower one.
bool DecodeResize(Decoder& decoder, Type to, Type from) {
  const Type narrower = from.bits < to.bits ? from : to;
  if (narrower.bits == 64) return Lanewise(decoder, [](uint64_t a) { return a; });
  const auto decode = [&]<typename Result, typename T>(Result, T) {
    return Lanewise(
        decoder, [](Variant unused, T a) -> Result { return (a << unused.bits) >> unused.bits; },
        32 - narrower.bits);
  };
  return WithWord(to, [&](auto result) {
    return narrower.kind == Type::kSigned ? decode(result, int32_t{}) : decode(result, uint32_t{});
  });
}

bool DecodeCommon(Decoder& decoder, const Conversion& conversion) {
  const auto [to, from, rounding, to_integral, flushes, saturates] = conversion;
  if (flushes || to_integral || rounding != kNearest) return false;
  if (saturates) {
    return to == kF32 && from == kF32 && Lanewise(decoder, [](float a) { return Saturated(a); });
  }
  if (to.is_integer() && from.is_integer()) return DecodeResize(decoder, to, from);
  if (to == kF32 && from.is_integer()) {
    return WithInteger(from, [&]<typename T>(T) {
      return Lanewise(decoder, [](T a) { return static_cast<float>(a); });
    });
  }
  const bool narrows = to.is_half() && from == kF32;
  if (!narrows && !(to == kF32 && from.is_half())) return false;
  decoder.Write(32);
  decoder.Read(32);
  if (narrows && to.bits == 32) decoder.Read(32);
  decoder.instruction().run = narrows ? NarrowPair : WidenLow;
  decoder.instruction().variant = static_cast<uint32_t>((narrows ? to : from).half());
  return true;
}

}  // namespace

bool DecodeConvert(Decoder& decoder) {
  if (decoder.mnemonic() != "cvt") return false;
  const int rounding = decoder.TakeOneOf({"rn", "rz", "rm", "rp", "rni", "rzi", "rmi", "rpi"});
  const Conversion conversion = {
      decoder.TakeType(), decoder.TakeType(),  static_cast<Rounding>(std::max(rounding, 0) % 4),
      rounding >= 4,      decoder.Take("ftz"), decoder.Take("sat")};
  if (DecodeCommon(decoder, conversion)) return true;
  decoder.Write(conversion.to.bits);
  decoder.Read(conversion.from.bits);
  decoder.instruction().run = ConvertAny;
  decoder.instruction().offset = std::bit_cast<int64_t>(conversion);
  return true;
}

}  // namespace weft::gpusim
