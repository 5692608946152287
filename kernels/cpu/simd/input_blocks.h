// Rounds a layer's inputs to the InputBlocks of kernels/cpu/kernels.h. simd/dots.h multiplies
// them, and gives the bounds that they must keep.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/dots.h"
#include "kernels/cpu/simd/linear.h"
#include "kernels/cpu/simd/vector.h"

namespace weft::cpu {

// Gives the sum of the inputs as rounded. `for_bytes` asks for the bounds that 8-bit codes need.
template <typename Isa>
WEFT_INLINE float QuantizeBlock(const float* in, bool for_bytes, InputBlock& block) {
  // As integers, magnitudes keep their order and NaN is the largest, so it reaches the output.
  const auto larger = [](Ints a, Ints b) { return a > b ? a : b; };
  const auto magnitude = [](Floats x) { return Ints(x) & 0x7FFFFFFF; };
  Ints magnitudes = {};
  WEFT_UNROLL
  for (int i = 0; i < kBlockInputs; i += kLanes) {
    const Floats x = Load(in + i);
    magnitudes = larger(magnitudes, magnitude(x));
    if (!for_bytes) continue;
    magnitudes = larger(magnitudes, magnitude(x + SwapLanes<1>(x, EachLane())));
    Floats other_step;
    if constexpr (kLanes > kStepInputs) {
      other_step = SwapLanes<kStepInputs>(x, EachLane());
    } else {
      other_step = Load(in + (i ^ kStepInputs));
    }
    const Floats twos = Floats(magnitude(x)) + Floats(magnitude(other_step));
    // Rounding may add 2 to their 253.
    const Floats fours = (twos + SwapLanes<1>(twos, EachLane())) * (127.0f / 253);
    magnitudes = larger(magnitudes, magnitude(fours));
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

// Sets what the sum over each `steps` steps starts from.
template <typename Isa>
WEFT_INLINE void SetStarts(int centre, int steps, InputBlock& block) {
  const Words centres = Words{} + centre * kEachByte;
  for (int first = 0, run = 0; first < kBlockSteps; first += steps, ++run) {
    typename Isa::ShortDots sums = {};
    for (int step = first; step < first + steps; step += 2) {
      sums = Isa::AddDots(centres, StepInputs(block, step), sums);
      sums = Isa::AddDots(centres, StepInputs(block, step + 1), sums);
    }
    block.starts[run] = Words(-sums)[0];
  }
}

template <typename Isa>
static void Quantize(const LinearTask& task) {
  const Panels weights = task.weights;
  const int64_t block_inputs = Lesser(kBlockInputs, weights.group_size);
  const int64_t group_blocks =
      weights.encoding == Encoding::kIntegers ? weights.group_size / kBlockInputs : 1;
  const bool for_bytes =
      Isa::kByteCodes == ByteCodes::kUnsignedIn16Bits && weights.centre == kByteCentre;
  const bool is_fp4 = weights.encoding == Encoding::kMxFp4 || weights.encoding == Encoding::kNvFp4;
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
      sum += QuantizeBlock<Isa>(inputs, for_bytes, *out);
      out->sum = sum;
      if (is_fp4) out->scale /= 2;
      if (weights.centre == 0) continue;
      SetStarts<Isa>(weights.centre, for_bytes ? 2 : weights.run_inputs / kStepInputs, *out);
    }
  }
}

}  // namespace weft::cpu
