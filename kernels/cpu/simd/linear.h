// Linear layers, over the layouts in kernels/cpu/kernels.h. A lane is an output column, so there
// are no sums across lanes, and a row's arithmetic is the same in a tile of any height.
//
// Dense: one chain of multiply-adds over the inputs, in order.
//
// Quantized: a block's 32 products of unsigned codes and int8 inputs are summed exactly. A group
// starts from -zero * (the sum of its inputs) and adds each block's sum times that block's scale.
// The total adds each group times its weights' scale. Both go left to right in f32.
//
// Codes are multiplied a nibble at a time, 8-bit ones too. A 16-bit lane then takes 16 products a
// block, at most 16 * 15 * 127 = 30,480, so nothing saturates and it is widened only once.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/vector.h"

namespace weft::cpu {

inline constexpr int kStripSteps = kBlockInputs / 4;
inline constexpr size_t kStripBytes = kStripSteps * sizeof(Words);
// How far ahead of its reads a lone tile prefetches.
inline constexpr size_t kPrefetchBytes = 2048;

// Gives the sum of the inputs as rounded.
template <typename Isa>
WEFT_INLINE float QuantizeBlock(const float* in, InputBlock& block) {
  // As integers, magnitudes keep their order and NaN is the largest, so it reaches the output.
  const auto larger = [](Ints a, Ints b) { return a > b ? a : b; };
  Ints magnitudes = {};
  WEFT_UNROLL
  for (int i = 0; i < kBlockInputs; i += kLanes) {
    magnitudes = larger(magnitudes, Load<Ints>(in + i) & 0x7FFFFFFF);
  }
  const Floats largest = Floats(AcrossLanes(magnitudes, larger));
  const Floats inverse = 127 / Isa::Max(largest, Splat(1e-30f));

  Words rounded[kBlockInputs / kLanes];
  Floats sums = {};
  WEFT_UNROLL
  for (int64_t i = 0; i < kBlockInputs / kLanes; ++i) {
    const Floats shifted = Isa::MulAdd(Load(in + i * kLanes), inverse, Splat(kRounder));
    rounded[i] = Words(shifted) - Words(Splat(kRounder));
    sums += shifted - kRounder;
  }
  Isa::StoreInt8(rounded, block.values);
  block.scale = largest[0] / 127;
  return block.scale * SumOfLanes(sums);
}

template <typename Isa>
static void Quantize(const LinearTask& task) {
  const int64_t blocks = task.weights.depth / kBlockInputs;
  const int64_t group_blocks = task.weights.group_size / kBlockInputs;
  for (int row = 0; row < task.rows; ++row) {
    const int tile_start = row - row % Isa::kIntegerRows;
    const int tile_rows = Lesser(Isa::kIntegerRows, task.rows - tile_start);
    const float* in = task.in + row * task.in_stride;
    InputBlock* out = task.blocks + tile_start * blocks + (row - tile_start);
    for (int64_t group = 0; group < blocks; group += group_blocks) {
      float sum = 0;
      for (int64_t b = group; b < group + group_blocks && b < blocks; ++b) {
        const float* inputs = in + b * kBlockInputs;
        float gathered[kBlockInputs];
        if (task.input_order != nullptr) {
          for (int i = 0; i < kBlockInputs; ++i) {
            const int32_t input = task.input_order[b * kBlockInputs + i];
            gathered[i] = input == QuantizedMatrix::kZeroInput ? 0 : in[input];
          }
          inputs = gathered;
        }
        sum += QuantizeBlock<Isa>(inputs, out[b * tile_rows]);
      }
      out[group * tile_rows].group_sum = sum;
    }
  }
}

template <typename Isa>
WEFT_INLINE Floats Activate(Activation activation, Floats x) {
  if (activation == Activation::kNone) return x;
  // Both are x * sigmoid(t), since (1 + tanh(u)) / 2 = sigmoid(2u).
  const Floats t = activation == Activation::kGeluTanh
                       ? x * Isa::MulAdd(x * x, Splat(0.0713548163f), Splat(1.59576912f))
                       : x;
  return x / (1 + Exp2<Isa>(t * -kLog2E));
}

// Applies the bias and the activation to a tile's sums, and combines them with the output.
template <typename Isa>
[[gnu::noinline]] static void WriteTile(const LinearTask& task, int64_t panel, int first_row,
                                        int rows, const Floats (*sums)[2]) {
  const int vectors = task.activation == Activation::kSiluGate ? 1 : 2;
  const auto biased = [&](int r, int64_t half) {
    if (task.bias == nullptr) return sums[r][half];
    return sums[r][half] + Load(task.bias + panel * kPanelColumns + half * kLanes);
  };
  for (int half = 0; half < vectors; ++half) {
    const int64_t column = (panel * vectors + half) * kLanes;
    const int lanes = static_cast<int>(task.outputs - column);
    if (lanes <= 0) return;
    for (int r = 0; r < rows; ++r) {
      float* out = task.out + (first_row + r) * task.out_stride + column;
      Floats y = Activate<Isa>(task.activation, biased(r, half));
      if (vectors == 1) y *= biased(r, 1);
      if (task.combine == Combine::kAdd) y += LoadSome(out, lanes);
      if (task.combine == Combine::kMultiply) y *= LoadSome(out, lanes);
      StoreSome(y, lanes, out);
    }
  }
}

// Reads 16 scales or zero points, and moves past them.
template <typename Isa>
WEFT_INLINE void ReadGroupValues(DType dtype, const std::byte*& from, Floats (&values)[2]) {
  WEFT_UNROLL
  for (Floats& half : values) {
    half = dtype == DType::kF16 ? Isa::LoadF16(from) : Load(from);
    from += dtype == DType::kF16 ? sizeof(Floats) / 2 : sizeof(Floats);
  }
}

// The sums of a strip's low and high nibbles times each row's inputs.
template <typename Isa, int kRows>
WEFT_INLINE void MultiplyStrip(const std::byte* strip, const InputBlock* blocks,
                               typename Isa::Dots (&dots)[kRows][2]) {
  WEFT_UNROLL
  for (int64_t step = 0; step < kStripSteps; ++step) {
    const auto codes = Load<Words>(strip + step * sizeof(Words));
    const Words low = codes & 0x0F0F0F0F;
    const Words high = (codes >> 4) & 0x0F0F0F0F;
    WEFT_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Words inputs = Words{} + Load<uint32_t>(blocks[r].values + 4 * step);
      dots[r][0] = Isa::AddDots(low, inputs, dots[r][0]);
      dots[r][1] = Isa::AddDots(high, inputs, dots[r][1]);
    }
  }
}

// Prefetches from `ahead` on, moving by `ahead_step` for each cache line that it reads.
template <typename Isa, int kBits, int kRows>
[[gnu::noinline]] static void MultiplyQuantizedTile(const Panels& weights, const std::byte* panel,
                                                    const InputBlock* blocks,
                                                    const std::byte* ahead, size_t ahead_step,
                                                    Floats (*totals)[2]) {
  WEFT_UNROLL
  for (int r = 0; r < kRows; ++r) totals[r][0] = totals[r][1] = Floats{};
  for (int left = weights.depth; left > 0; left -= weights.group_size) {
    Floats scales[2];
    Floats zeros[2] = {Splat(1 << (kBits - 1)), Splat(1 << (kBits - 1))};
    ReadGroupValues<Isa>(weights.dtype, panel, scales);
    if (weights.has_zeros) ReadGroupValues<Isa>(weights.dtype, panel, zeros);
    Floats sums[kRows][2];
    WEFT_UNROLL
    for (int r = 0; r < kRows; ++r) {
      sums[r][0] = -zeros[0] * blocks[r].group_sum;
      sums[r][1] = -zeros[1] * blocks[r].group_sum;
    }

    for (int inputs = Lesser(left, weights.group_size); inputs > 0; inputs -= kBlockInputs) {
      WEFT_UNROLL
      for (int strip = 0; strip < kBits / 4; ++strip, panel += kStripBytes) {
        WEFT_UNROLL
        for (size_t line = 0; line < kStripBytes / 64; ++line, ahead += ahead_step) {
          __builtin_prefetch(ahead);
        }
        typename Isa::Dots dots[kRows][2] = {};
        MultiplyStrip<Isa>(panel, blocks, dots);
        WEFT_UNROLL
        for (int r = 0; r < kRows; ++r) {
          const auto add = [&](int half, Ints exact) WEFT_INLINE_LAMBDA {
            sums[r][half] = Isa::MulAdd(__builtin_convertvector(exact, Floats),
                                        Splat(blocks[r].scale), sums[r][half]);
          };
          if constexpr (kBits == 4) {
            add(0, Isa::Widen(dots[r][0], 1));
            add(1, Isa::Widen(dots[r][1], 1));
          } else {
            add(strip, Isa::Widen(dots[r][0], 1) + Isa::Widen(dots[r][1], 16));
          }
        }
      }
      blocks += kRows;
    }

    WEFT_UNROLL
    for (int r = 0; r < kRows; ++r) {
      totals[r][0] = Isa::MulAdd(sums[r][0], scales[0], totals[r][0]);
      totals[r][1] = Isa::MulAdd(sums[r][1], scales[1], totals[r][1]);
    }
  }
}

template <typename Isa, int kBits>
static void MultiplyQuantized(const LinearTask& task, int first_panel, int end_panel) {
  const Panels& weights = task.weights;
  const int64_t blocks = weights.depth / kBlockInputs;
  // While they work on one panel, the tiles each prefetch their share of the next.
  const int tiles = (task.rows + Isa::kIntegerRows - 1) / Isa::kIntegerRows;
  const size_t share = weights.panel_bytes / tiles;
  const size_t step = share / (blocks * kBits) + 1;
  for (int p = first_panel; p < end_panel; ++p) {
    const std::byte* panel = weights.data + p * weights.panel_bytes;
    const std::byte* ahead = panel + (tiles == 1 ? kPrefetchBytes : weights.panel_bytes);
    for (int row = 0; row < task.rows; row += Isa::kIntegerRows, ahead += share) {
      const int rows = Lesser(Isa::kIntegerRows, task.rows - row);
      Floats sums[Isa::kIntegerRows][2];
      WithRows<Isa::kIntegerRows>(rows, [&](auto tile_rows) {
        MultiplyQuantizedTile<Isa, kBits, decltype(tile_rows)::value>(
            weights, panel, task.blocks + row * blocks, ahead, step, sums);
      });
      WriteTile<Isa>(task, p, row, rows, sums);
    }
  }
}

template <typename Isa, DType kType, int kRows>
[[gnu::noinline]] static void MultiplyDenseTile(const LinearTask& task, int panel, int first_row) {
  const float* rows[kRows];
  WEFT_UNROLL
  for (int r = 0; r < kRows; ++r) rows[r] = task.in + (first_row + r) * task.in_stride;
  const std::byte* weights = task.weights.data + panel * task.weights.panel_bytes;
  constexpr size_t kStride = kPanelColumns * SizeOf(kType);
  Floats sums[kRows][2] = {};
  MultiplyAdd<Isa, kType>(rows, weights, kStride, task.weights.depth, weights + kPrefetchBytes,
                          sums);
  // A copy, so that the loop's sums have no address and stay in registers.
  Floats tile[kRows][2];
  WEFT_UNROLL
  for (int r = 0; r < kRows; ++r) {
    tile[r][0] = sums[r][0];
    tile[r][1] = sums[r][1];
  }
  WriteTile<Isa>(task, panel, first_row, kRows, tile);
}

template <typename Isa, DType kType>
static void MultiplyDense(const LinearTask& task, int first_panel, int end_panel) {
  for (int panel = first_panel; panel < end_panel; ++panel) {
    ForEachFloatTile<Isa>(task.rows, [&](int first_row, auto rows) {
      MultiplyDenseTile<Isa, kType, decltype(rows)::value>(task, panel, first_row);
    });
  }
}

template <typename Isa>
static void Multiply(const LinearTask& task, int first_panel, int end_panel) {
  const Panels& weights = task.weights;
  const auto multiply = weights.bits == 4              ? MultiplyQuantized<Isa, 4>
                        : weights.bits == 8            ? MultiplyQuantized<Isa, 8>
                        : weights.dtype == DType::kF32 ? MultiplyDense<Isa, DType::kF32>
                        : weights.dtype == DType::kF16 ? MultiplyDense<Isa, DType::kF16>
                                                       : MultiplyDense<Isa, DType::kBF16>;
  multiply(task, first_panel, end_panel);
}

}  // namespace weft::cpu
