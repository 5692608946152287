// What an instruction set's struct supplies:
//
//   kFloatRows, kIntegerRows   the heights of the tiles that fit its registers
//   MulAdd, Floor              on Floats
//   Min, Max                   which give their second argument if either is NaN
//   LoadF16, LoadBF16, StoreF16, StoreInt8
//   LaneMask                   a bit for each lane of a comparison
//   Dots, AddDots, Widen       sums of 4 unsigned nibbles times 4 signed bytes in each lane
#pragma once

#include "kernels/cpu/simd/attention.h"
#include "kernels/cpu/simd/linear.h"
#include "kernels/cpu/simd/rows.h"

namespace weft::cpu {

template <typename Isa>
static constexpr Kernels Instantiate(const char* name) {
  return {.name = name,
          .tile_rows = Isa::kIntegerRows,
          .quantize = Quantize<Isa>,
          .multiply = Multiply<Isa>,
          .norm = Norm<Isa>,
          .append = Append<Isa>,
          .attend = Attend<Isa>,
          .fold = Fold<Isa>,
          .finish = Finish,
          .clean_logits = CleanLogits<Isa>,
          .largest = Largest<Isa>,
          .weigh = Weigh<Isa>,
          .select = Select<Isa>};
}

}  // namespace weft::cpu
