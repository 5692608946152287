// Rounds a layer's inputs to the InputBlocks of kernels/cpu/kernels.h. simd/quantized.h multiplies
// them, and gives the bounds that they must keep.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/linear.h"
#include "kernels/cpu/simd/minifloats.h"
#include "kernels/cpu/simd/vector.h"

namespace weft::cpu {

inline constexpr int kBlockSteps = kBlockInputs / 4;

// A step's 4 inputs, in every lane.
WEFT_INLINE Words StepInputs(const InputBlock& block, int64_t step) {
  return Words{} + Load<uint32_t>(block.values + 4 * step);
}

// Gives the sum of the inputs as rounded.
template <typename Isa>
WEFT_INLINE float QuantizeBlock(const float* in, bool bound_pairs, InputBlock& block) {
  // As integers, magnitudes keep their order and NaN is the largest, so it reaches the output.
  const auto larger = [](Ints a, Ints b) { return a > b ? a : b; };
  Ints magnitudes = {};
  WEFT_UNROLL
  for (int i = 0; i < kBlockInputs; i += kLanes) {
    const Floats x = Load(in + i);
    magnitudes = larger(magnitudes, Ints(x) & 0x7FFFFFFF);
    if (!bound_pairs) continue;
    const Floats pairs = x + SwapLanes<1>(x, EachLane());
    magnitudes = larger(magnitudes, Ints(pairs) & 0x7FFFFFFF);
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

// FP4's codes are twice its values, plus kFp4Zero. The block takes both off again.
template <typename Isa>
WEFT_INLINE void PrepareForFp4(InputBlock& block) {
  typename Isa::NibbleDots offsets = {};
  WEFT_UNROLL
  for (int step = 0; step < kBlockSteps; ++step) {
    offsets = Isa::AddDots(Words{} + kFp4Zero * 0x01010101u, StepInputs(block, step), offsets);
  }
  block.fp4_start = Words(-offsets)[0];
  block.scale /= 2;
}

template <typename Isa>
static void Quantize(const LinearTask& task) {
  const Panels weights = task.weights;
  const int64_t block_inputs = Lesser(kBlockInputs, weights.group_size);
  const int64_t group_blocks = weights.group_size / block_inputs;
  const bool bound_pairs = Isa::kByteCodes == ByteCodes::kUnsignedIn16Bits && weights.bits == 8;
  float gathered[kBlockInputs] = {};
  for (int row = 0; row < task.rows; ++row) {
    const int64_t tile_start = row - row % Isa::kIntegerRows;
    const int tile_rows = Lesser(Isa::kIntegerRows, task.rows - tile_start);
    const float* in = InputRow(task, row);
    InputBlock* out = task.blocks + tile_start * weights.blocks + (row - tile_start);
    float sum = 0;
    for (int64_t b = 0, group_end = group_blocks; b < weights.blocks; ++b, out += tile_rows) {
      const float* inputs = in + b * block_inputs;
      if (task.input_order != nullptr) {
        for (int i = 0; i < kBlockInputs; ++i) {
          const int32_t input = task.input_order[b * kBlockInputs + i];
          gathered[i] = input == QuantizedMatrix::kZeroInput ? 0 : in[input];
        }
        inputs = gathered;
      } else if (block_inputs < kBlockInputs) {
        std::memcpy(gathered, inputs, sizeof gathered / 2);
        inputs = gathered;
      }
      if (b == group_end) {
        group_end += group_blocks;
        sum = 0;
      }
      sum += QuantizeBlock<Isa>(inputs, bound_pairs, *out);
      if (weights.encoding == Encoding::kIntegers) {
        out->group_sum = sum;
      } else {
        PrepareForFp4<Isa>(*out);
      }
    }
  }
}

}  // namespace weft::cpu
