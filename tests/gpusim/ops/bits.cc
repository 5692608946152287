// Logic, shifts and bit fields.
#include <algorithm>
#include <bit>
#include <type_traits>

#include "tests/gpusim/ops/lanewise.h"

namespace weft::gpusim {
namespace {

template <typename T>
constexpr uint32_t kBitsIn = 8 * sizeof(T);

// A count beyond the width shifts everything out.
template <typename T>
T ShiftLeft(T value, uint32_t count) {
  return count < kBitsIn<T> ? value << count : 0;
}

template <typename T>
T ShiftRight(T value, uint32_t count) {
  if constexpr (std::is_signed_v<T>) return value >> std::min(count, kBitsIn<T> - 1);
  return count < kBitsIn<T> ? value >> count : 0;
}

template <typename T>
T LowBits(uint32_t count) {
  return ~ShiftLeft(~T{0}, count);
}

template <typename T>
T ExtractField(T value, uint32_t position, uint32_t length) {
  using Unsigned = std::make_unsigned_t<T>;
  length &= 0xFF;
  const auto mask = LowBits<Unsigned>(length);
  const Unsigned field = ShiftRight(value, position & 0xFF) & mask;
  const bool negative = std::is_signed_v<T> && (field & ~(mask >> 1)) != 0;
  return negative ? field | ~mask : field;
}

template <typename T>
T InsertField(T field, T into, uint32_t position, uint32_t length) {
  const T mask = ShiftLeft(LowBits<T>(length & 0xFF), position & 0xFF);
  return (into & ~mask) | (ShiftLeft(field, position & 0xFF) & mask);
}

template <typename T>
T Reverse(T value) {
  T reversed = 0;
  for (uint32_t i = 0; i < kBitsIn<T>; ++i) reversed = reversed << 1 | (value >> i & 1);
  return reversed;
}

uint32_t LookUp(Variant table, uint32_t a, uint32_t b, uint32_t c) {
  const auto entry = [&](int index) { return -(table.bits >> index & 1); };
  const auto pick = [](uint32_t by, uint32_t one, uint32_t zero) {
    return zero ^ (by & (one ^ zero));
  };
  return pick(a, pick(b, pick(c, entry(7), entry(6)), pick(c, entry(5), entry(4))),
              pick(b, pick(c, entry(3), entry(2)), pick(c, entry(1), entry(0))));
}

uint32_t Permute(uint32_t low, uint32_t high, uint32_t selectors) {
  const auto byte_at = [&](int position) {
    const uint32_t selector = selectors >> (4 * position);
    const uint32_t byte = (selector & 4 ? high : low) >> (selector & 3) * 8 & 0xFF;
    return (selector & 8 ? (byte >> 7) * 0xFF : byte) << (8 * position);
  };
  return byte_at(0) | byte_at(1) | byte_at(2) | byte_at(3);
}

bool DecodeFunnelShift(Decoder& decoder) {
  constexpr uint32_t kLeft = 1;
  constexpr uint32_t kClamp = 2;
  decoder.Require("b32");
  const uint32_t variant =
      decoder.RequireOneOf({"r", "l"}) * kLeft + decoder.RequireOneOf({"wrap", "clamp"}) * kClamp;
  const auto shift = [](Variant mode, uint32_t low, uint32_t high, uint32_t count) -> uint32_t {
    count = mode.bits & kClamp ? std::min(count, 32u) : count % 32;
    return (uint64_t{high} << 32 | low) >> (mode.bits & kLeft ? 32 - count : count);
  };
  return Lanewise(decoder, shift, variant);
}

template <typename T>
bool DecodeOnWord(Decoder& decoder, std::string_view name) {
  if (name == "and") return Lanewise(decoder, [](T a, T b) -> T { return a & b; });
  if (name == "or") return Lanewise(decoder, [](T a, T b) -> T { return a | b; });
  if (name == "xor") return Lanewise(decoder, [](T a, T b) -> T { return a ^ b; });
  if (name == "not") return Lanewise(decoder, [](T a) -> T { return ~a; });
  if (name == "shl") return Lanewise(decoder, [](T a, uint32_t n) { return ShiftLeft(a, n); });
  if (name == "popc") return Lanewise(decoder, [](T a) { return std::popcount(a); });
  if (name == "clz") return Lanewise(decoder, [](T a) { return std::countl_zero(a); });
  if (name == "brev") return Lanewise(decoder, [](T a) { return Reverse(a); });
  if (name == "bfi") {
    return Lanewise(decoder, [](T field, T into, uint32_t position, uint32_t length) {
      return InsertField(field, into, position, length);
    });
  }
  const auto find = [](Variant as_shift, T a) -> int32_t {
    if (a == 0) return -1;
    return as_shift.bits ? std::countl_zero(a) : std::bit_width(a) - 1;
  };
  return Lanewise(decoder, find, decoder.Take("shiftamt"));
}

}  // namespace

bool DecodeBits(Decoder& decoder) {
  const std::string_view name = decoder.mnemonic();
  if (name == "shf") return DecodeFunnelShift(decoder);
  if (name == "lop3") {
    decoder.Require("b32");
    Lanewise(decoder, [](Variant table, uint32_t a, uint32_t b, uint32_t c) {
      return LookUp(table, a, b, c);
    });
    decoder.instruction().variant = decoder.TakeImmediate();
    return true;
  }
  if (name == "bmsk") {
    decoder.Require("clamp");
    decoder.Require("b32");
    return Lanewise(decoder, [](uint32_t position, uint32_t length) {
      return ShiftLeft(LowBits<uint32_t>(length), position);
    });
  }
  if (name == "prmt") {
    decoder.Require("b32");
    return Lanewise(decoder, [](uint32_t a, uint32_t b, uint32_t c) { return Permute(a, b, c); });
  }
  if (name == "shr" || name == "bfe") {
    return WithInteger(decoder.TakeType(), [&]<typename T>(T) {
      if (name == "shr") return Lanewise(decoder, [](T a, uint32_t n) { return ShiftRight(a, n); });
      return Lanewise(decoder, [](T a, uint32_t position, uint32_t length) {
        return ExtractField(a, position, length);
      });
    });
  }
  for (const std::string_view known :
       {"and", "or", "xor", "not", "shl", "popc", "clz", "brev", "bfi", "bfind"}) {
    if (name != known || decoder.PeekType().kind == Type::kSigned) continue;
    return WithWord(decoder.TakeType(),
                    [&]<typename T>(T) { return DecodeOnWord<T>(decoder, name); });
  }
  return false;
}

}  // namespace weft::gpusim
