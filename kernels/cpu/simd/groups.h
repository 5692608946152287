// The form (simd/quantized.h) of integers in groups of any size, over the layout in
// kernels/cpu/kernels.h.
//
// A group adds each block's exact sum (simd/dots.h) times that block's scale, and takes off its
// zero point times the sum of its inputs. The total adds each group times its weights' scale. Both
// go left to right in f32.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/dots.h"
#include "kernels/cpu/simd/quantized.h"

namespace weft::cpu {

// Codes of kBits, of which each takes kHeldBits.
template <typename Isa, int kBits, int kHeldBits = kBits>
struct Groups {
  using Codes = PlainCodes<kHeldBits, kBits == 8 ? kByteCentre : 0>;
  using Unpacked = Groups<Isa, kBits, 8>;
  static constexpr int kTilesToUnpack = 8;
  static constexpr int kBlockLines = kLanes * kBits / 8;
  static constexpr size_t kBlockBytes = kTileColumns * kBlockInputs * kHeldBits / 8;

  WEFT_INLINE size_t HeaderBytes(const Panels& weights) {
    const size_t value_bytes = weights.dtype == DType::kF16 ? sizeof(uint16_t) : sizeof(float);
    return kTileColumns * value_bytes * (weights.has_zeros ? 2 : 1);
  }
  WEFT_INLINE int GroupInputs(const Panels& weights, int left) {
    return Lesser(left, weights.group_size);
  }
  WEFT_INLINE size_t GroupBytes(const Panels& weights, size_t inputs) {
    return HeaderBytes(weights) + inputs / kBlockInputs * kBlockBytes;
  }

  static void Unpack(const Panels& weights, const std::byte* from, std::byte* to) {
    const size_t header_vectors = HeaderBytes(weights) / sizeof(Words);
    const int group_size = weights.group_size;
    for (int left = weights.depth; left > 0; left -= group_size) {
      for (size_t i = 0; i < header_vectors; ++i, from += sizeof(Words), to += sizeof(Words)) {
        const auto values = Load<Words>(from);
        std::memcpy(to, &values, sizeof values);
      }
      for (int b = Lesser(left, group_size) / kBlockInputs; b > 0; --b, from += kBlockBytes) {
        to = UnpackCodes<Isa, Codes, kBlockSteps>(from, to);
      }
    }
  }

  // Reads a group's scales or zero points, and moves past them.
  WEFT_INLINE void ReadValues(DType dtype, const std::byte*& from, Floats (&values)[2]) {
    WEFT_UNROLL
    for (Floats& half : values) {
      half = dtype == DType::kF16 ? Isa::LoadF16(from) : Load(from);
      from += dtype == DType::kF16 ? sizeof(Floats) / 2 : sizeof(Floats);
    }
  }

  template <int kRows, int kPanels>
  WEFT_INLINE void AddGroup(const Panels& weights, const std::byte* group, size_t apart,
                            size_t group_blocks, const InputBlock* blocks, Lookahead ahead,
                            Floats (*totals)[2]) {
    constexpr int kSums = kPanels * kRows;
    Floats sums[kSums][2];
    Floats parked[kSums][2];
    const std::byte* codes = group + HeaderBytes(weights);
    for (size_t b = 0;; ++b, blocks += kRows, codes += kBlockBytes) {
      Prefetch<kBlockLines, kPanels>(ahead, apart);
      SumRun<Isa, Codes, kRows, kPanels>(codes, apart, blocks, sums);
      if (b == 0) {
        ForEachInTile<kSums>([&](int i, int half)
                                 WEFT_INLINE_LAMBDA { sums[i][half] *= blocks[i % kRows].scale; });
      } else {
        ForEachInTile<kSums>([&](int i, int half) WEFT_INLINE_LAMBDA {
          sums[i][half] =
              Isa::MulAdd(sums[i][half], Splat(blocks[i % kRows].scale), parked[i][half]);
        });
      }
      if (b + 1 == group_blocks) break;
      ForEachInTile<kSums>([&](int i, int half)
                               WEFT_INLINE_LAMBDA { parked[i][half] = sums[i][half]; });
      if constexpr (4 * kSums + 3 > Isa::kRegisters) KeepInMemory(parked);
    }

    const Floats middle = Splat(1 << (kBits - 1));
    WEFT_UNROLL
    for (int p = 0; p < kPanels; ++p) {
      const std::byte* values = group + p * apart;
      Floats scales[2];
      Floats zeros[2] = {middle, middle};
      ReadValues(weights.dtype, values, scales);
      if (weights.has_zeros) ReadValues(weights.dtype, values, zeros);
      ForEachInTile<kRows>([&](int r, int half) WEFT_INLINE_LAMBDA {
        const int i = p * kRows + r;
        const Floats offset = Codes::kCentre == 0 ? -zeros[half] : middle - zeros[half];
        const Floats sum = Isa::MulAdd(offset, Splat(blocks[r].sum), sums[i][half]);
        totals[i][half] = Isa::MulAdd(sum, scales[half], totals[i][half]);
      });
    }
    KeepInMemory(totals);
  }
};

}  // namespace weft::cpu
