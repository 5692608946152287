// Quantized layers, over the layouts in kernels/cpu/kernels.h.
//
// A block's 32 products of unsigned codes and int8 inputs are summed exactly. A group adds each
// block's sum times that block's scale, and takes off zero * (the sum of its inputs). The total
// adds each group times its weights' scale. Both go left to right in f32.
//
// Without a dot-product instruction, products are first summed in 16 bits, where they must not
// saturate. With 4-bit codes, a lane takes 16 of them: at most 16 * 15 * 127 = 30,480. With 8-bit
// codes it takes one pair, and the block's scale also keeps each pair's sum within 127, or 128 once
// rounded: at most 255 * 128 = 32,640. That costs a third of a bit where there is no outlier, and
// nothing where there is.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/linear.h"
#include "kernels/cpu/simd/vector.h"

namespace weft::cpu {

inline constexpr int kBlockSteps = kBlockInputs / 4;
// How far ahead a lone tile prefetches in each stream.
inline constexpr size_t kStreamPrefetchBytes = 1024;
// A lone row has the registers to read its streams in step, which keeps memory busier.
inline constexpr size_t kRowPrefetchBytes = 256;
// So many tiles repay unpacking a panel's nibbles once for all of them.
inline constexpr int kTilesToUnpack = 8;

enum class Codes {
  kNibbles,
  kUnpackedNibbles,  // Laid out as 8-bit codes are.
  kBytes,
};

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

template <typename Isa>
static void Quantize(const LinearTask& task) {
  const int64_t blocks = task.weights.depth / kBlockInputs;
  const int64_t group_blocks = task.weights.group_size / kBlockInputs;
  const bool bound_pairs =
      Isa::kByteCodes == ByteCodes::kUnsignedIn16Bits && task.weights.bits == 8;
  for (int row = 0; row < task.rows; ++row) {
    const int tile_start = row - row % Isa::kIntegerRows;
    const int tile_rows = Lesser(Isa::kIntegerRows, task.rows - tile_start);
    const float* in = task.in + row * task.in_stride;
    InputBlock* out = task.blocks + tile_start * blocks + (row - tile_start);
    float sum = 0;
    for (int64_t b = 0, group_end = group_blocks; b < blocks; ++b, out += tile_rows) {
      const float* inputs = in + b * kBlockInputs;
      float gathered[kBlockInputs];
      if (task.input_order != nullptr) {
        for (int i = 0; i < kBlockInputs; ++i) {
          const int32_t input = task.input_order[b * kBlockInputs + i];
          gathered[i] = input == QuantizedMatrix::kZeroInput ? 0 : in[input];
        }
        inputs = gathered;
      }
      if (b == group_end) {
        group_end += group_blocks;
        sum = 0;
      }
      sum += QuantizeBlock<Isa>(inputs, bound_pairs, *out);
      out->group_sum = sum;
    }
  }
}

WEFT_INLINE size_t GroupHeaderBytes(const Panels& weights) {
  const size_t value_bytes = weights.dtype == DType::kF16 ? sizeof(uint16_t) : sizeof(float);
  return kTileColumns * value_bytes * (weights.has_zeros ? 2 : 1);
}

// Reads a group's scales or zero points, and moves past them.
template <typename Isa>
WEFT_INLINE void ReadGroupValues(DType dtype, const std::byte*& from, Floats (&values)[2]) {
  WEFT_UNROLL
  for (Floats& half : values) {
    half = dtype == DType::kF16 ? Isa::LoadF16(from) : Load(from);
    from += dtype == DType::kF16 ? sizeof(Floats) / 2 : sizeof(Floats);
  }
}

// Reads one step's codes, a byte each, and moves past them.
template <Codes kCodes>
WEFT_INLINE void ReadStep(const std::byte*& from, Words (&codes)[2]) {
  if constexpr (kCodes == Codes::kNibbles) {
    const auto both = Load<Words>(from);
    codes[0] = both & 0x0F0F0F0F;
    codes[1] = (both >> 4) & 0x0F0F0F0F;
    from += sizeof both;
  } else {
    codes[0] = Load<Words>(from);
    codes[1] = Load<Words>(from + sizeof(Words));
    from += sizeof codes;
  }
}

static void UnpackPanel(const Panels& weights, const std::byte* from, std::byte* to) {
  const size_t header_bytes = GroupHeaderBytes(weights);
  const int group_size = weights.group_size;
  for (int left = weights.depth; left > 0; left -= group_size) {
    for (const std::byte* end = from + header_bytes; from < end; from += sizeof(Words)) {
      std::memcpy(to, from, sizeof(Words));
      to += sizeof(Words);
    }
#pragma GCC unroll 4
    for (int steps = Lesser(left, group_size) / 4; steps > 0; --steps) {
      Words codes[2];
      ReadStep<Codes::kNibbles>(from, codes);
      std::memcpy(to, &codes[0], sizeof(Words));
      std::memcpy(to + sizeof(Words), &codes[1], sizeof(Words));
      to += sizeof codes;
    }
  }
}

// Whether codes are multiplied less 128.
template <typename Isa, Codes kCodes>
static constexpr bool kCentred = kCodes == Codes::kBytes && Isa::kByteCodes == ByteCodes::kSigned;

// The exact sums of one block of kPanels panels, `apart` bytes from each other, as [panel][row]. It
// moves past the codes.
template <typename Isa, Codes kCodes, int kRows, int kPanels>
WEFT_INLINE void MultiplyBlock(const std::byte*& from, size_t apart, const InputBlock* blocks,
                               Floats (&exact)[kPanels * kRows][2]) {
  using Dots = std::conditional_t<kCodes == Codes::kBytes, Ints, typename Isa::NibbleDots>;
  Dots dots[kPanels * kRows][2] = {};
  WEFT_UNROLL
  for (int64_t step = 0; step < kBlockSteps; ++step) {
    const std::byte* first = from;
    WEFT_UNROLL
    for (int p = kPanels - 1; p >= 0; --p) {
      from = first + p * apart;
      Words codes[2];
      ReadStep<kCodes>(from, codes);
      if constexpr (kCentred<Isa, kCodes>) {
        codes[0] ^= 0x80808080;
        codes[1] ^= 0x80808080;
      }
      WEFT_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Words inputs = Words{} + Load<uint32_t>(blocks[r].values + 4 * step);
        Dots(&pair)[2] = dots[p * kRows + r];
        pair[0] = Isa::AddDots(codes[0], inputs, pair[0]);
        pair[1] = Isa::AddDots(codes[1], inputs, pair[1]);
      }
    }
  }
  ForEachInTile<kPanels * kRows>([&](int i, int half) WEFT_INLINE_LAMBDA {
    if constexpr (kCodes == Codes::kBytes) {
      exact[i][half] = __builtin_convertvector(dots[i][half], Floats);
    } else {
      exact[i][half] = __builtin_convertvector(Isa::Widen(dots[i][half]), Floats);
    }
  });
}

// The cache lines that a block takes in the packed weights.
template <Codes kCodes>
static constexpr int kBlockLines = kCodes == Codes::kBytes ? kLanes : kLanes / 2;

// Prefetches once for each of those lines, from `next` on.
struct Lookahead {
  const std::byte* next;
  size_t step;
};

// Adds one group, of `group_blocks` blocks, to `totals`.
template <typename Isa, Codes kCodes, int kRows, int kPanels>
WEFT_INLINE void AddGroup(const Panels& weights, const std::byte* header, const std::byte* codes,
                          size_t apart, int group_blocks, const InputBlock* blocks, Lookahead ahead,
                          Floats (*totals)[2]) {
  constexpr int kSums = kPanels * kRows;
  Floats sums[kSums][2];
  Floats parked[kSums][2];
  for (int b = 0;; ++b, blocks += kRows) {
    WEFT_UNROLL
    for (int line = 0; line < kBlockLines<kCodes>; ++line, ahead.next += ahead.step) {
      WEFT_UNROLL
      for (int p = 0; p < kPanels; ++p) __builtin_prefetch(ahead.next + p * apart);
    }
    MultiplyBlock<Isa, kCodes, kRows, kPanels>(codes, apart, blocks, sums);
    if (b == 0) {
      ForEachInTile<kSums>([&](int i, int half)
                               WEFT_INLINE_LAMBDA { sums[i][half] *= blocks[i % kRows].scale; });
    } else {
      ForEachInTile<kSums>([&](int i, int half) WEFT_INLINE_LAMBDA {
        sums[i][half] = Isa::MulAdd(sums[i][half], Splat(blocks[i % kRows].scale), parked[i][half]);
      });
    }
    if (b + 1 == group_blocks) break;
    ForEachInTile<kSums>([&](int i, int half)
                             WEFT_INLINE_LAMBDA { parked[i][half] = sums[i][half]; });
    if constexpr (4 * kSums + 3 > Isa::kRegisters) KeepInMemory(parked);
  }

  const Floats middle = Splat(kCodes == Codes::kBytes ? 128 : 8);
  WEFT_UNROLL
  for (int p = 0; p < kPanels; ++p) {
    const std::byte* values = header + p * apart;
    Floats scales[2];
    Floats zeros[2] = {middle, middle};
    ReadGroupValues<Isa>(weights.dtype, values, scales);
    if (weights.has_zeros) ReadGroupValues<Isa>(weights.dtype, values, zeros);
    ForEachInTile<kRows>([&](int r, int half) WEFT_INLINE_LAMBDA {
      const int i = p * kRows + r;
      const Floats offset = kCentred<Isa, kCodes> ? 128 - zeros[half] : -zeros[half];
      const Floats sum = Isa::MulAdd(offset, Splat(blocks[r].group_sum), sums[i][half]);
      totals[i][half] = Isa::MulAdd(sum, scales[half], totals[i][half]);
    });
  }
  KeepInMemory(totals);
}

// Multiplies one tile of rows by the task's streams, from `panel` on: a group of kPanels of them at
// once, and then of the next.
template <typename Isa, Codes kCodes, int kRows, int kPanels = 1>
[[gnu::noinline]] static void MultiplyQuantizedTile(const LinearTask& task, int panel_index,
                                                    int first_row, const std::byte* panel,
                                                    Lookahead ahead) {
  constexpr size_t kBlockBytes = kBlockSteps * sizeof(Words) * (kCodes == Codes::kNibbles ? 1 : 2);
  const Panels weights = task.weights;
  const int streams = kCodes == Codes::kUnpackedNibbles ? 1 : task.streams;
  const size_t stream_bytes = task.stream_panels * weights.panel_bytes;
  const size_t header_bytes = GroupHeaderBytes(weights);
  const InputBlock* blocks = task.blocks + int64_t{first_row} * (weights.depth / kBlockInputs);

  Floats totals[kMostStreams * kRows][2];
  for (int64_t s = 0; s < streams; ++s) {
    PrefetchOutput(task, panel_index + s * task.stream_panels, first_row, kRows);
    ForEachInTile<kRows>([&](int r, int half)
                             WEFT_INLINE_LAMBDA { totals[s * kRows + r][half] = Floats{}; });
  }
  for (int left = weights.depth; left > 0; left -= weights.group_size) {
    const size_t group_blocks =
        static_cast<size_t>(Lesser(left, weights.group_size)) / kBlockInputs;
    for (int64_t s = 0; s < streams; s += kPanels) {
      const std::byte* group = panel + s * stream_bytes;
      AddGroup<Isa, kCodes, kRows, kPanels>(
          weights, group, group + header_bytes, stream_bytes, group_blocks, blocks,
          {ahead.next + s * stream_bytes, ahead.step}, &totals[s * kRows]);
    }
    panel += header_bytes + group_blocks * kBlockBytes;
    blocks += group_blocks * kRows;
    ahead.next += group_blocks * kBlockLines<kCodes> * ahead.step;
  }
  for (int64_t s = 0; s < streams; ++s) {
    WriteTile<Isa>(task, panel_index + s * task.stream_panels, first_row, kRows,
                   &totals[s * kRows]);
  }
}

template <typename Isa, Codes kCodes>
static void MultiplyQuantized(const LinearTask& task, int panel_index) {
  constexpr int kRows = Isa::kIntegerRows;
  const Panels& weights = task.weights;
  const int tiles = (task.rows + kRows - 1) / kRows;
  const bool unpack = kCodes == Codes::kNibbles && tiles >= kTilesToUnpack;
  // While they work on one panel, the tiles each prefetch their share of the next.
  const size_t share = weights.panel_bytes / tiles;
  const size_t step = share / (weights.depth / kBlockInputs) / kBlockLines<kCodes> + 1;
  const std::byte* panel = weights.data + panel_index * weights.panel_bytes;
  if (task.rows == 1 && task.streams == kMostStreams) {
    return MultiplyQuantizedTile<Isa, kCodes, 1, kMostStreams>(task, panel_index, 0, panel,
                                                               {panel + kRowPrefetchBytes, step});
  }
  if (unpack) UnpackPanel(weights, panel, task.unpacked);
  Lookahead ahead{panel + (tiles == 1 ? kStreamPrefetchBytes : weights.panel_bytes), step};
  for (int row = 0; row < task.rows; row += kRows, ahead.next += share) {
    if (unpack && row + kRows <= task.rows) {
      MultiplyQuantizedTile<Isa, Codes::kUnpackedNibbles, kRows>(task, panel_index, row,
                                                                 task.unpacked, ahead);
      continue;
    }
    WithRows<kRows>(Lesser(kRows, task.rows - row), [&](auto rows) {
      MultiplyQuantizedTile<Isa, kCodes, decltype(rows)::value>(task, panel_index, row, panel,
                                                                ahead);
    });
  }
}

}  // namespace weft::cpu
