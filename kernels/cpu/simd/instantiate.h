// What an instruction set's struct supplies:
//
//   kFloatRows, kIntegerRows   the heights of the tiles that fit its registers
//   MulAdd, Floor              on Floats
//   Min, Max                   which give their second argument if either is NaN
//   LoadF16, LoadBF16, LoadInt8, StoreF16, StoreInt8
//   LaneMask                   a bit for each lane of a comparison
//   LookUp                     each byte's entry in a table of 16 bytes, which a vector repeats
//   ShortDots, Widen           sums of products, in two halves of 16 bits a lane if need be
//   AddDots                    adds 4 codes times 4 signed bytes to each lane of those
//   kByteCodes                 how AddDots takes 8-bit codes
//   AddWidened                 adds ShortDots to Ints; only needed if they are in halves
//   kRegisters                 how many vectors it has
#pragma once

#include "kernels/cpu/simd/append.h"
#include "kernels/cpu/simd/attention.h"
#include "kernels/cpu/simd/blocks.h"
#include "kernels/cpu/simd/delta.h"
#include "kernels/cpu/simd/dense.h"
#include "kernels/cpu/simd/groups.h"
#include "kernels/cpu/simd/input_blocks.h"
#include "kernels/cpu/simd/low_rank.h"
#include "kernels/cpu/simd/quantized.h"
#include "kernels/cpu/simd/rows.h"
#include "kernels/cpu/simd/transpose.h"

namespace weft::cpu {

template <typename Isa>
static void Multiply(const LinearTask& task, int panel) {
  const Panels& weights = task.weights;
  switch (weights.encoding) {
    case Encoding::kFloats:
      if (weights.dtype == DType::kF32) return MultiplyDense<Isa, Values::kF32>(task, panel);
      if (weights.dtype == DType::kF16) return MultiplyDense<Isa, Values::kF16>(task, panel);
      return MultiplyDense<Isa, Values::kBF16>(task, panel);
    case Encoding::kFp8:
      return MultiplyDense<Isa, Values::kFp8>(task, panel);
    case Encoding::kIntegers:
      if (weights.bits == 4) return MultiplyQuantized<Isa, Groups<Isa, 4>>(task, panel);
      return MultiplyQuantized<Isa, Groups<Isa, 8>>(task, panel);
    case Encoding::kMxFp4:
      return MultiplyQuantized<Isa, Blocks<Isa, Fp4Layout<Isa, Encoding::kMxFp4>>>(task, panel);
    case Encoding::kNvFp4:
      return MultiplyQuantized<Isa, Blocks<Isa, Fp4Layout<Isa, Encoding::kNvFp4>>>(task, panel);
    case Encoding::kBlocks:
      return ForEachConstant<0, kBlockTypes>([&](auto index) WEFT_INLINE_LAMBDA {
        constexpr auto kType = static_cast<BlockType>(index());
        if (weights.block_type != kType) return;
        MultiplyQuantized<Isa, Blocks<Isa, GgufLayout<Isa, kType>>>(task, panel);
      });
  }
}

template <typename Isa>
static constexpr Kernels Instantiate(const char* name) {
  return {.name = name,
          .lanes = kLanes,
          .tile_rows = Isa::kIntegerRows,
          .quantize = Quantize<Isa>,
          .multiply = Multiply<Isa>,
          .multiply_low_rank = MultiplyLowRank<Isa>,
          .norm = Norm<Isa>,
          .score = Score<Isa>,
          .add_weighted = AddWeighted<Isa>,
          .append = Append<Isa>,
          .transpose = Transpose,
          .attend = Attend<Isa>,
          .fold = Fold<Isa>,
          .finish = Finish,
          .convolve = Convolve<Isa>,
          .recur = Recur<Isa>,
          .gated_norm = GatedNorm<Isa>,
          .are_finite = AreFinite<Isa>,
          .clean_logits = CleanLogits<Isa>,
          .largest = Largest<Isa>,
          .rank = RankAmong,
          .weigh = Weigh<Isa>,
          .select = Select<Isa>};
}

}  // namespace weft::cpu
