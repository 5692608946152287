// Makes an instruction out of a function of one lane's values. The function's signature gives the
// operands: its result is the first, and its parameters are the rest.
#pragma once

#include <cstdint>
#include <utility>

#include "tests/gpusim/exec/decoder.h"
#include "tests/gpusim/exec/instruction.h"

namespace weft::gpusim {

using Predicate = uint32_t;  // Only the lowest bit counts.

// A function that takes one of these first is given Instruction::variant.
struct Variant {
  uint32_t bits;
};

template <typename Function, bool kTakesVariant, typename Result, typename... Sources>
struct LanewiseHandler {
  static void Run(Warp& warp, const Instruction& instruction, Mask lanes) {
    Compute(warp, instruction, lanes, std::index_sequence_for<Sources...>());
  }

  // Every lane is computed, so that the loop is vectorized, and only the active ones are kept.
  template <size_t... kIndex>
  static void Compute(Warp& warp, const Instruction& instruction, Mask lanes,
                      std::index_sequence<kIndex...>) {
    const Lanes* const sources[] = {OperandOf(warp, instruction, kIndex + 1)...};
    [[maybe_unused]] const Variant variant = {instruction.variant};
    Lanes result[sizeof(Result) == 8 ? 2 : 1];
    for (int lane = 0; lane < kLanes; ++lane) {
      if constexpr (kTakesVariant) {
        Set(result, lane, Function()(variant, Get<Sources>(sources[kIndex], lane)...));
      } else {
        Set(result, lane, Function()(Get<Sources>(sources[kIndex], lane)...));
      }
    }
    Lanes* destination = OperandOf(warp, instruction, 0);
    for (const Lanes& half : result) Assign(*destination++, half, lanes);
  }

  static void Decode(Decoder& decoder) {
    decoder.Write(sizeof(Result) * 8);
    (decoder.Read(sizeof(Sources) * 8), ...);
    decoder.instruction().run = Run;
  }
};

template <typename Function, typename Result, typename... Sources>
LanewiseHandler<Function, false, Result, Sources...> HandlerFor(Result (Function::*)(Sources...)
                                                                    const);
template <typename Function, typename Result, typename... Sources>
LanewiseHandler<Function, true, Result, Sources...> HandlerFor(Result (Function::*)(Variant,
                                                                                    Sources...)
                                                                   const);

// Returns true, as a family does for a statement that it knows.
template <typename Function>
bool Lanewise(Decoder& decoder, Function /*function*/, uint32_t variant = 0) {
  decltype(HandlerFor(&Function::operator()))::Decode(decoder);
  decoder.instruction().variant = variant;
  return true;
}

// Calls `decode` with a value of the C++ type that stands for an integer type of 16 bits or more.
template <typename Decode>
bool WithInteger(Type type, Decode decode) {
  const bool is_signed = type.kind == Type::kSigned;
  if (type.bits == 16) return is_signed ? decode(int16_t{}) : decode(uint16_t{});
  if (type.bits == 32) return is_signed ? decode(int32_t{}) : decode(uint32_t{});
  if (type.bits == 64) return is_signed ? decode(int64_t{}) : decode(uint64_t{});
  return false;
}

// The same for operations whose low bits depend on neither the sign nor the higher bits.
template <typename Decode>
bool WithWord(Type type, Decode decode) {
  return type.bits == 64 ? decode(uint64_t{}) : decode(uint32_t{});
}

}  // namespace weft::gpusim
