// The tensor cores' instructions for one warp, and the loads and stores of their fragments.
#include <cstring>

#include "tests/gpusim/exec/block.h"
#include "tests/gpusim/exec/decoder.h"
#include "tests/gpusim/ops/fragments.h"
#include "tests/gpusim/ops/tensor_core.h"

namespace weft::gpusim {
namespace {

// D = A B + C, of 16 x 8 x (8 * kSteps). The variant is the format.
template <int kSteps>
void Mma(Warp& warp, const Instruction& instruction, Mask lanes) {
  constexpr int kA = 4;
  constexpr int kB = kA + 2 * kSteps;
  constexpr int kC = kB + kSteps;
  RequireWholeWarp(warp, lanes);
  if (Counters* counters = warp.block->counters()) counters->CountMma(instruction);

  uint16_t a[16][kSteps][8];
  uint16_t b[kSteps][64];
  float d[2][2 * kLanes];
  for (int step = 0; step < kSteps; ++step) {
    const Lanes rows = Transposed(*OperandOf(warp, instruction, kB + step));
    std::memcpy(b[step], &rows, sizeof rows);
  }
  for (size_t half = 0; half < 2; ++half) {
    for (size_t step = 0; step < kSteps; ++step) {
      const Lanes& rows = *OperandOf(warp, instruction, kA + 2 * step + half);
      for (size_t row = 0; row < 8; ++row) {
        std::memcpy(a[8 * half + row][step], rows.word + 4 * row, 16);
      }
    }
    const Lanes* even = OperandOf(warp, instruction, kC + 2 * half);
    const Lanes* odd = OperandOf(warp, instruction, kC + 2 * half + 1);
    for (size_t lane = 0; lane < kLanes; ++lane) {
      d[half][2 * lane] = Get<float>(even, lane);
      d[half][2 * lane + 1] = Get<float>(odd, lane);
    }
  }
  MultiplyAccumulate(warp.block->launch().chip, static_cast<Half>(instruction.variant), 16, 8,
                     8 * kSteps, a[0][0], b[0], d[0]);
  for (size_t half = 0; half < 2; ++half) {
    Lanes even;
    Lanes odd;
    for (size_t lane = 0; lane < kLanes; ++lane) {
      Set(&even, lane, d[half][2 * lane]);
      Set(&odd, lane, d[half][2 * lane + 1]);
    }
    *OperandOf(warp, instruction, 2 * half) = even;
    *OperandOf(warp, instruction, 2 * half + 1) = odd;
  }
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

// As LoadMatrices, but the address is the first operand.
void StoreMatrices(Warp& warp, const Instruction& instruction, Mask lanes) {
  RequireWholeWarp(warp, lanes);
  const int count = instruction.operand_count - 1;
  LaneBytes rows;
  for (size_t i = 0; i < count; ++i) {
    const Lanes& held = *OperandOf(warp, instruction, i + 1);
    const Lanes matrix = instruction.variant ? Transposed(held) : held;
    for (size_t row = 0; row < 8; ++row)
      std::memcpy(rows.of[8 * i + row], matrix.word + 4 * row, 16);
  }
  warp.block->memory().Access(warp, instruction, kAllLanes >> (kLanes - 8 * count),
                              {Use::kWrite, instruction.memory.space,
                               OperandOf(warp, instruction, 0), instruction.offset, &rows});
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
  if (name != "mma" && name != "ldmatrix" && name != "stmatrix") return false;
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
  const int count = 1 << decoder.RequireOneOf({"x1", "x2", "x4"});
  const bool loads = name == "ldmatrix";
  if (loads) decoder.Write(32, count);
  instruction.offset = decoder.ReadAddress(instruction.memory.space);
  if (!loads) decoder.Read(32, count);
  instruction.run = loads ? LoadMatrices : StoreMatrices;
  return true;
}

}  // namespace weft::gpusim
