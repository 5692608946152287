// The form (simd/quantized.h) of GGUF's blocks and of FP4, over simd/block_layouts.h.
//
// A run is the inputs that share a scale. The total adds each run's exact sum (simd/dots.h) times
// the product of the weights' scale and the inputs'. Where a block has an offset, it then adds that
// times the sum of the inputs. All goes left to right in f32.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/block_layouts.h"
#include "kernels/cpu/simd/dots.h"
#include "kernels/cpu/simd/quantized.h"

namespace weft::cpu {

template <typename Isa, typename Layout>
struct Blocks {
  using Codes = typename Layout::Codes;
  static constexpr int kRuns = Layout::kRuns;
  static constexpr int kSteps = Layout::kInputs / kStepInputs;
  static constexpr size_t kBlockBytes = kTileColumns * Layout::kInputs * Codes::kBits / 8;
  static constexpr size_t kGroupBytes = Layout::kHeaderBytes + Layout::kBlocks * kBlockBytes;

  using Bytes = UnpackedLayout<Isa, Codes::kCentre % kByteCentre == 0 ? Codes::kCentre : 1,
                               Layout::kInputs, kRuns, Layout::kHasOffsets>;
  using Unpacked = std::conditional_t<Codes::kBits == 8, Blocks, Blocks<Isa, Bytes>>;
  static constexpr int kTilesToUnpack = std::is_same_v<Layout, Bytes> ? 0 : 4;
  // The many tiles of an unpacked panel have little to fetch each.
  static constexpr int kBlockLines =
      std::is_same_v<Layout, Bytes> ? 2 : (kGroupBytes / Layout::kBlocks + 63) / 64;

  WEFT_INLINE int GroupInputs(const Panels& /*weights*/, int /*left*/) {
    return Layout::kBlocks * Layout::kInputs;
  }
  WEFT_INLINE size_t GroupBytes(const Panels& /*weights*/, int /*inputs*/) { return kGroupBytes; }

  static void Unpack(const Panels& weights, const std::byte* group, std::byte* to) {
    for (const std::byte* end = group + weights.panel_bytes; group < end; group += kGroupBytes) {
      for (size_t b = 0; b < Layout::kBlocks; ++b) {
        auto* values = reinterpret_cast<float*>(to);
        ForEachInTile<kRuns>([&](int64_t run, int64_t half) WEFT_INLINE_LAMBDA {
          const Floats scales = Layout::Scales(group, b * kRuns + run, half);
          Store(scales, values + (2 * run + half) * kLanes);
          if constexpr (Layout::kHasOffsets) {
            Store(Layout::Offsets(group, b, half, scales), values + (2 + half) * kLanes);
          }
        });
        to = UnpackCodes<Isa, Codes, kSteps>(group + Layout::kHeaderBytes + b * kBlockBytes,
                                             to + Bytes::kHeaderBytes);
      }
    }
  }

  template <int kRows, int kPanels, int kRun>
  WEFT_INLINE void AddRun(const std::byte* group, size_t b, size_t apart, const InputBlock* inputs,
                          Floats (*totals)[2]) {
    Floats exact[kPanels * kRows][2];
    SumRun<Isa, Codes, kRows, kPanels, kSteps / kRuns, kRun>(
        group + Layout::kHeaderBytes + b * kBlockBytes, apart, inputs, exact);
    WEFT_UNROLL
    for (int p = 0; p < kPanels; ++p) {
      const std::byte* header = group + p * apart;
      Floats scales[2];
      Floats offsets[2] = {};
      ForEachInTile<1>([&](int /*row*/, int half) WEFT_INLINE_LAMBDA {
        scales[half] = Layout::Scales(header, b * kRuns + kRun, half);
        if constexpr (Layout::kHasOffsets) {
          offsets[half] = Layout::Offsets(header, b, half, scales[half]);
        }
      });
      WEFT_UNROLL
      for (int r = 0; r < kRows; ++r) {
        // Read once, since the compiler must suppose that a store to the totals changes them.
        const Floats input_scale = Splat(inputs[r].scale);
        const Floats input_sum = Splat(inputs[r].sum);
        const int i = p * kRows + r;
        ForEachInTile<1>([&](int /*row*/, int half) WEFT_INLINE_LAMBDA {
          const Floats total =
              Isa::MulAdd(exact[i][half], scales[half] * input_scale, totals[i][half]);
          totals[i][half] =
              Layout::kHasOffsets ? Isa::MulAdd(offsets[half], input_sum, total) : total;
        });
      }
    }
    KeepInMemory(totals);
  }

  template <int kRows, int kPanels>
  WEFT_INLINE void AddGroup(const Panels& /*weights*/, const std::byte* group, size_t apart,
                            size_t /*group_blocks*/, const InputBlock* inputs, Lookahead ahead,
                            Floats (*totals)[2]) {
#pragma GCC unroll 1
    for (size_t b = 0; b < Layout::kBlocks; ++b, inputs += kRows) {
      Prefetch<kBlockLines, kPanels>(ahead, apart);
      ForEachConstant<0, kRuns>([&](auto run) WEFT_INLINE_LAMBDA {
        AddRun<kRows, kPanels, run()>(group, b, apart, inputs, totals);
      });
    }
  }
};

}  // namespace weft::cpu
