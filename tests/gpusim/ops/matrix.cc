// The tensor cores. A register of pairs of halves is an 8 x 8 matrix in row-major order, since lane
// 4r + c holds row r's columns 2c and 2c + 1.
#include <cstring>

#include "tests/gpusim/exec/block.h"
#include "tests/gpusim/exec/decoder.h"
#include "tests/gpusim/failure.h"

namespace weft::gpusim {
namespace {

using HalfRow = uint16_t __attribute__((vector_size(16)));
using Row = float __attribute__((vector_size(32)));

void RequireWholeWarp(const Warp& warp, Mask lanes) {
  if (lanes == kAllLanes) return;
  Fail(FaultKind::kDivergence, "only lanes %#x of warp %d take part", lanes, warp.index);
}

// Three perfect shuffles of 64 elements swap the two halves of each one's index.
Lanes Transposed(const Lanes& matrix) {
  auto rows = std::bit_cast<std::array<HalfRow, 8>>(matrix);
#pragma GCC unroll 3
  for (int pass = 0; pass < 3; ++pass) {
    const auto old = rows;
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) {
      rows[2 * i] = __builtin_shufflevector(old[i], old[i + 4], 0, 8, 1, 9, 2, 10, 3, 11);
      rows[2 * i + 1] = __builtin_shufflevector(old[i], old[i + 4], 4, 12, 5, 13, 6, 14, 7, 15);
    }
  }
  return std::bit_cast<Lanes>(rows);
}

// D = A B + C, of 16 x 8 x (8 * kSteps). Every element is its 16-bit products, which are exact in
// f32, summed from zero by rising k, and then its C. The variant is the format.
template <int kSteps>
void Mma(Warp& warp, const Instruction& instruction, Mask lanes) {
  constexpr int kA = 4;
  constexpr int kB = kA + 2 * kSteps;
  constexpr int kC = kB + kSteps;
  RequireWholeWarp(warp, lanes);
  if (Counters* counters = warp.block->counters()) counters->CountMma(instruction);
  const auto format = static_cast<Half>(instruction.variant);

  Widened b[kSteps];
  for (int step = 0; step < kSteps; ++step) {
    Widen(format, Transposed(*OperandOf(warp, instruction, kB + step)), b[step]);
  }
  Lanes d[4];
  for (size_t top = 0; top < 2; ++top) {
    Row sums[8] = {};
    for (int step = 0; step < kSteps; ++step) {
      Widened a;
      Widen(format, *OperandOf(warp, instruction, kA + 2 * step + top), a);
      for (size_t k = 0; k < 8; ++k) {
        Row b_row;
        std::memcpy(&b_row, b[step].value + 8 * k, sizeof b_row);
#pragma GCC unroll 8
        for (size_t row = 0; row < 8; ++row) sums[row] += a.value[8 * row + k] * b_row;
      }
    }
    const auto products = std::bit_cast<Widened>(sums);
    const Lanes* even = OperandOf(warp, instruction, kC + 2 * top);
    const Lanes* odd = OperandOf(warp, instruction, kC + 2 * top + 1);
    for (size_t lane = 0; lane < kLanes; ++lane) {
      Set(&d[2 * top], lane, products.value[2 * lane] + Get<float>(even, lane));
      Set(&d[2 * top + 1], lane, products.value[2 * lane + 1] + Get<float>(odd, lane));
    }
  }
  for (int i = 0; i < 4; ++i) Assign(*OperandOf(warp, instruction, i), d[i], kAllLanes);
}

// Lane 8m + r gives the address of matrix m's row r. The variant says to transpose.
void LoadMatrices(Warp& warp, const Instruction& instruction, Mask lanes) {
  RequireWholeWarp(warp, lanes);
  const int count = instruction.operand_count - 1;
  const LanePointers rows =
      warp.block->memory().Access(warp, instruction, kAllLanes >> (kLanes - 8 * count),
                                  {Use::kReadByWarp, instruction.memory.space,
                                   OperandOf(warp, instruction, count), instruction.offset});
  for (size_t i = 0; i < count; ++i) {
    Lanes& matrix = *OperandOf(warp, instruction, i);
    for (size_t row = 0; row < 8; ++row) std::memcpy(matrix.word + 4 * row, rows[8 * i + row], 16);
    if (instruction.variant) matrix = Transposed(matrix);
  }
}

bool DecodeMma(Decoder& decoder) {
  const int steps = 1 + decoder.RequireOneOf({"m16n8k8", "m16n8k16"});
  decoder.Require("row");
  decoder.Require("col");
  const Type types[] = {decoder.TakeType(), decoder.TakeType(), decoder.TakeType(),
                        decoder.TakeType()};
  if (types[0] != kF32 || !types[1].is_half() || types[2] != types[1] || types[3] != kF32) {
    return false;
  }
  decoder.Write(32, 4);
  decoder.Read(32, 2 * steps);
  decoder.Read(32, steps);
  decoder.Read(32, 4);
  decoder.instruction().variant = static_cast<uint32_t>(types[1].half());
  decoder.instruction().run = steps == 1 ? Mma<1> : Mma<2>;
  return true;
}

}  // namespace

bool DecodeMatrix(Decoder& decoder) {
  const std::string_view name = decoder.mnemonic();
  if (name != "mma" && name != "ldmatrix") return false;
  Instruction& instruction = decoder.instruction();
  instruction.flow = Flow::kWholeWarp;
  decoder.Require("sync");
  decoder.Require("aligned");
  if (name == "mma") return DecodeMma(decoder);
  decoder.Require("m8n8");
  decoder.Require("b16");
  instruction.variant = decoder.Take("trans");
  if (decoder.TakeOneOf({"shared", "shared::cta"}) >= 0) instruction.memory.space = Space::kShared;
  instruction.memory.bytes = 16;
  decoder.Write(32, 1 << decoder.RequireOneOf({"x1", "x2", "x4"}));
  instruction.offset = decoder.ReadAddress(instruction.memory.space);
  instruction.run = LoadMatrices;
  return true;
}

}  // namespace weft::gpusim
