// Integer arithmetic.
#include <algorithm>
#include <type_traits>

#include "tests/gpusim/ops/lanewise.h"

namespace weft::gpusim {
namespace {

// Holds any product of two Ts.
template <typename T>
using Doubled = std::conditional_t<
    std::is_signed_v<T>,
    std::conditional_t<sizeof(T) == 2, int32_t,
                       std::conditional_t<sizeof(T) == 4, int64_t, __int128_t>>,
    std::conditional_t<sizeof(T) == 2, uint32_t,
                       std::conditional_t<sizeof(T) == 4, uint64_t, __uint128_t>>>;

template <typename T>
T HighProduct(T a, T b) {
  return static_cast<T>(Doubled<T>{a} * b >> (8 * sizeof(T)));
}

bool DecodeProduct(Decoder& decoder, Type type, bool adds) {
  if (decoder.Take("lo")) {
    return WithWord(type, [&]<typename T>(T) {
      if (adds) return Lanewise(decoder, [](T a, T b, T c) -> T { return a * b + c; });
      return Lanewise(decoder, [](T a, T b) -> T { return a * b; });
    });
  }
  const bool high = decoder.RequireOneOf({"wide", "hi"}) == 1;
  return WithInteger(type, [&]<typename T>(T) {
    using Wide = Doubled<T>;
    if (high) return !adds && Lanewise(decoder, [](T a, T b) { return HighProduct(a, b); });
    if constexpr (sizeof(T) < 8) {
      if (adds) return Lanewise(decoder, [](T a, T b, Wide c) { return Wide{a} * b + c; });
      return Lanewise(decoder, [](T a, T b) { return Wide{a} * b; });
    }
    return false;
  });
}

// Inactive lanes divide too, so nothing here may trap. PTX leaves a division by zero unspecified.
template <typename T>
T Quotient(T a, T b) {
  if (b == 0) return static_cast<T>(-1);
  return std::is_signed_v<T> && b == static_cast<T>(-1) ? -a : a / b;
}

}  // namespace

bool DecodeInteger(Decoder& decoder) {
  if (!decoder.PeekType().is_integer() || decoder.PeekType().bits == 0) return false;
  const std::string_view name = decoder.mnemonic();
  const Type type = decoder.TakeType();
  if (name == "mul" || name == "mad") return DecodeProduct(decoder, type, name == "mad");
  const bool decoded = WithWord(type, [&]<typename T>(T) {
    if (name == "add") return Lanewise(decoder, [](T a, T b) -> T { return a + b; });
    if (name == "sub") return Lanewise(decoder, [](T a, T b) -> T { return a - b; });
    if (name == "neg") return Lanewise(decoder, [](T a) -> T { return -a; });
    return false;
  });
  return decoded || WithInteger(type, [&]<typename T>(T) {
           if (name == "min") return Lanewise(decoder, [](T a, T b) { return std::min(a, b); });
           if (name == "max") return Lanewise(decoder, [](T a, T b) { return std::max(a, b); });
           if (name == "div") return Lanewise(decoder, [](T a, T b) { return Quotient(a, b); });
           if (name == "rem") {
             return Lanewise(decoder, [](T a, T b) -> T { return a - Quotient(a, b) * b; });
           }
           if constexpr (std::is_signed_v<T>) {
             if (name == "abs") return Lanewise(decoder, [](T a) -> T { return a < 0 ? -a : a; });
           }
           return false;
         });
}

}  // namespace weft::gpusim
