// Moves, selections and comparisons.
#include <cmath>

#include "kernels/half.h"
#include "tests/gpusim/exec/global_memory.h"
#include "tests/gpusim/ops/lanewise.h"

namespace weft::gpusim {
namespace {

template <int kBits, int kParts>
void Pack(Warp& warp, const Instruction& instruction, Mask lanes) {
  constexpr int kPartsInWord = 32 / kBits;
  for (int half = 0; half < kParts / kPartsInWord; ++half) {
    Lanes packed;
    for (int lane = 0; lane < kLanes; ++lane) {
      uint32_t word = 0;
      for (int part = 0; part < kPartsInWord; ++part) {
        const Lanes& from = *OperandOf(warp, instruction, 1 + half * kPartsInWord + part);
        word |= (from.word[lane] & ~0u >> (32 - kBits)) << (part * kBits);
      }
      packed.word[lane] = word;
    }
    Assign(OperandOf(warp, instruction, 0)[half], packed, lanes);
  }
}

template <int kBits, int kParts>
void Unpack(Warp& warp, const Instruction& instruction, Mask lanes) {
  for (int part = 0; part < kParts; ++part) {
    const Lanes& from = OperandOf(warp, instruction, kParts)[part * kBits / 32];
    Lanes value;
    for (int lane = 0; lane < kLanes; ++lane)
      value.word[lane] = from.word[lane] >> (part * kBits % 32);
    Assign(*OperandOf(warp, instruction, part), value, lanes);
  }
}

template <int kBits, int kParts>
Handler Repacker(bool unpacks) {
  return unpacks ? Unpack<kBits, kParts> : Pack<kBits, kParts>;
}

template <int kHalves>
void Copy(Warp& warp, const Instruction& instruction, Mask lanes) {
  for (int half = 0; half < kHalves; ++half) {
    Assign(OperandOf(warp, instruction, 0)[half], OperandOf(warp, instruction, 1)[half], lanes);
  }
}

bool DecodeMov(Decoder& decoder) {
  const int bits = decoder.TakeType().bits;
  Instruction& instruction = decoder.instruction();
  const int outputs = std::max(decoder.ListSize(), 1);
  decoder.Write(bits / outputs, outputs);
  const int inputs = std::max(decoder.ListSize(), 1);
  decoder.Read(bits / inputs, inputs);
  const int parts = outputs * inputs;
  const bool unpacks = outputs > 1;
  instruction.is_move = parts == 1 && bits == 32;
  if (parts == 1) instruction.run = bits == 64 ? Copy<2> : Copy<1>;
  if (parts == 2 && bits == 32) instruction.run = Repacker<16, 2>(unpacks);
  if (parts == 2 && bits == 64) instruction.run = Repacker<32, 2>(unpacks);
  if (parts == 4 && bits == 32) instruction.run = Repacker<8, 4>(unpacks);
  if (parts == 4 && bits == 64) instruction.run = Repacker<16, 4>(unpacks);
  return instruction.run != nullptr;
}

// Constant memory is global here, and global addresses are generic already.
bool DecodeAddressConversion(Decoder& decoder) {
  constexpr Space kSpaces[] = {Space::kShared, Space::kLocal, Space::kParameter};
  const int space = decoder.RequireOneOf({"shared", "local", "param", "global", "const"});
  const uint32_t window = space < 3 ? WindowOf(kSpaces[space]) >> 32 : 0;
  decoder.Require("u64");
  return Lanewise(
      decoder, [](Variant high, uint64_t address) { return address + (uint64_t{high.bits} << 32); },
      decoder.Take("to") ? -window : window);
}

// A comparison is the set of outcomes for which it holds.
enum Outcome : uint32_t { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

uint32_t TakeComparison(Decoder& decoder) {
  if (const int choice = decoder.TakeOneOf({"lo", "ls", "hi", "hs"}); choice >= 0) {
    return (choice < 2 ? kLess : kGreater) | (choice % 2 * kEqual);
  }
  return 1 + decoder.RequireOneOf({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ",
                                   "leu", "gtu", "neu", "geu"});
}

template <typename T>
Predicate Compare(Variant holds, T a, T b) {
  const uint32_t outcome = a < b ? kLess : a == b ? kEqual : a > b ? kGreater : kUnordered;
  return (outcome & holds.bits) != 0;
}

bool DecodeSetp(Decoder& decoder) {
  const uint32_t holds = TakeComparison(decoder);
  const auto decode = [&]<typename T>(T) {
    return Lanewise(decoder, [](Variant v, T a, T b) { return Compare(v, a, b); }, holds);
  };
  const Type type = decoder.TakeType();
  if (type.is_integer()) return WithInteger(type, decode);
  if (type.kind == Type::kFloat) return type.bits == 32 ? decode(float{}) : decode(double{});
  if (type != Type{Type::kF16, 16}) return false;
  const auto compare_halves = [](Variant v, uint16_t a, uint16_t b) {
    return Compare(v, F16ToFloat(a), F16ToFloat(b));
  };
  return Lanewise(decoder, compare_halves, holds);
}

}  // namespace

bool DecodeMove(Decoder& decoder) {
  const std::string_view name = decoder.mnemonic();
  if (name == "mov") return DecodeMov(decoder);
  if (name == "cvta") return DecodeAddressConversion(decoder);
  if (name == "setp") return DecodeSetp(decoder);
  if (name != "selp") return false;
  return WithWord(decoder.TakeType(), [&]<typename T>(T) {
    return Lanewise(decoder, [](T a, T b, Predicate first) { return first & 1 ? a : b; });
  });
}

}  // namespace weft::gpusim
