// Layers of integers and of FP4, over the layouts in kernels/cpu/kernels.h.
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
//
// FP4 becomes codes of up to 24 through a table. Its group is one block, whose sum starts from
// -12 * (the sum of its inputs), and so stays within 16 * 12 * 127 = 24,384. The total adds each
// group's sum times the product of the two scales.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/input_blocks.h"
#include "kernels/cpu/simd/linear.h"
#include "kernels/cpu/simd/minifloats.h"
#include "kernels/cpu/simd/vector.h"

namespace weft::cpu {

// A lone row has the registers to read its streams in step, which keeps memory busier.
inline constexpr size_t kRowPrefetchBytes = 256;
// So many tiles repay unpacking a panel's nibbles once for all of them.
inline constexpr int kTilesToUnpack = 8;

// Unpacked codes are laid out as 8-bit codes are, and their FP4 scales are f32.
enum class Codes { kNibbles, kUnpackedNibbles, kBytes, kFp4, kUnpackedFp4 };

template <Codes kCodes>
static constexpr bool kPacked = kCodes == Codes::kNibbles || kCodes == Codes::kFp4;
template <Codes kCodes>
static constexpr bool kIsFp4 = kCodes == Codes::kFp4 || kCodes == Codes::kUnpackedFp4;
template <Codes kCodes>
static constexpr Codes kUnpacked = kIsFp4<kCodes> ? Codes::kUnpackedFp4 : Codes::kUnpackedNibbles;

template <Codes kCodes>
WEFT_INLINE size_t GroupHeaderBytes(const Panels& weights) {
  if constexpr (kIsFp4<kCodes>) return kPacked<kCodes> ? kPairedBytes : 2 * sizeof(Floats);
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
template <typename Isa, Codes kCodes>
WEFT_INLINE void ReadStep(const std::byte*& from, Words (&codes)[2]) {
  if constexpr (kPacked<kCodes>) {
    const auto both = Load<Words>(from);
    codes[0] = both & 0x0F0F0F0F;
    codes[1] = (both >> 4) & 0x0F0F0F0F;
    from += sizeof both;
  } else {
    codes[0] = Load<Words>(from);
    codes[1] = Load<Words>(from + sizeof(Words));
    from += sizeof codes;
  }
  if constexpr (kCodes == Codes::kFp4) {
    codes[0] = Isa::LookUp(kFp4Codes, codes[0]);
    codes[1] = Isa::LookUp(kFp4Codes, codes[1]);
  }
}

template <typename Isa, Codes kCodes>
static void UnpackPanel(const Panels& weights, const std::byte* from, std::byte* to) {
  const size_t header_vectors = GroupHeaderBytes<kUnpacked<kCodes>>(weights) / sizeof(Floats);
  const size_t header_bytes = GroupHeaderBytes<kCodes>(weights);
  const int group_size = weights.group_size;
  for (int left = weights.depth; left > 0; left -= group_size) {
    for (size_t i = 0; i < header_vectors; ++i, to += sizeof(Floats)) {
      const Floats values = kIsFp4<kCodes> ? LoadFp4Scales<Isa>(weights.encoding, from, i)
                                           : Load(from + i * sizeof(Floats));
      std::memcpy(to, &values, sizeof values);
    }
    from += header_bytes;
#pragma GCC unroll 4
    for (int steps = Lesser(left, group_size) / 4; steps > 0; --steps) {
      Words codes[2];
      ReadStep<Isa, kCodes>(from, codes);
      std::memcpy(to, &codes[0], sizeof(Words));
      std::memcpy(to + sizeof(Words), &codes[1], sizeof(Words));
      to += sizeof codes;
    }
  }
}

// Whether codes are multiplied less 128.
template <typename Isa, Codes kCodes>
static constexpr bool kCentred = kCodes == Codes::kBytes && Isa::kByteCodes == ByteCodes::kSigned;

// Adds some steps of one block of kPanels panels, `apart` bytes from each other, to
// dots[panel][row]. It moves past the codes.
template <typename Isa, Codes kCodes, int kRows, int kPanels, int kFirstStep, int kEndStep,
          typename Dots>
WEFT_INLINE void AddSteps(const std::byte*& from, size_t apart, const InputBlock* blocks,
                          Dots (&dots)[kPanels * kRows][2]) {
  WEFT_UNROLL
  for (int64_t step = kFirstStep; step < kEndStep; ++step) {
    const std::byte* first = from;
    WEFT_UNROLL
    for (int p = kPanels - 1; p >= 0; --p) {
      from = first + p * apart;
      Words codes[2];
      ReadStep<Isa, kCodes>(from, codes);
      if constexpr (kCentred<Isa, kCodes>) {
        codes[0] ^= 0x80808080;
        codes[1] ^= 0x80808080;
      }
      WEFT_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Words inputs = StepInputs(blocks[r], step);
        Dots(&pair)[2] = dots[p * kRows + r];
        pair[0] = Isa::AddDots(codes[0], inputs, pair[0]);
        pair[1] = Isa::AddDots(codes[1], inputs, pair[1]);
      }
    }
  }
}

// The exact sums of a whole block of integers.
template <typename Isa, Codes kCodes, int kRows, int kPanels>
WEFT_INLINE void MultiplyBlock(const std::byte*& from, size_t apart, const InputBlock* blocks,
                               Floats (&exact)[kPanels * kRows][2]) {
  using Dots = std::conditional_t<kCodes == Codes::kBytes, Ints, typename Isa::NibbleDots>;
  Dots dots[kPanels * kRows][2] = {};
  AddSteps<Isa, kCodes, kRows, kPanels, 0, kBlockSteps>(from, apart, blocks, dots);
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

template <int kLines, int kPanels>
WEFT_INLINE void Prefetch(Lookahead& ahead, size_t apart) {
  WEFT_UNROLL
  for (int line = 0; line < kLines; ++line, ahead.next += ahead.step) {
    WEFT_UNROLL
    for (int p = 0; p < kPanels; ++p) __builtin_prefetch(ahead.next + p * apart);
  }
}

// Adds one group of FP4 to `totals`.
template <typename Isa, Codes kCodes, int kRows, int kPanels>
WEFT_INLINE void AddFp4Group(const Panels& weights, const std::byte* header, const std::byte* codes,
                             size_t apart, const InputBlock* blocks, Lookahead ahead,
                             Floats (*totals)[2]) {
  using Dots = typename Isa::NibbleDots;
  Dots dots[kPanels * kRows][2];
  ForEachInTile<kPanels * kRows>([&](int i, int half) WEFT_INLINE_LAMBDA {
    dots[i][half] = Dots(Words{} + blocks[i % kRows].fp4_start);
  });
  Prefetch<kBlockLines<kCodes> / 2, kPanels>(ahead, apart);
  AddSteps<Isa, kCodes, kRows, kPanels, 0, kBlockSteps / 2>(codes, apart, blocks, dots);
  if (weights.encoding == Encoding::kMxFp4) {
    Prefetch<kBlockLines<kCodes> / 2, kPanels>(ahead, apart);
    AddSteps<Isa, kCodes, kRows, kPanels, kBlockSteps / 2, kBlockSteps>(codes, apart, blocks, dots);
  }
  ForEachInTile<kPanels>([&](int p, int half) WEFT_INLINE_LAMBDA {
    const std::byte* values = header + p * apart;
    const Floats scales = kPacked<kCodes> ? LoadFp4Scales<Isa>(weights.encoding, values, half)
                                          : Load(values + half * sizeof(Floats));
    WEFT_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const int i = p * kRows + r;
      totals[i][half] = Isa::MulAdd(__builtin_convertvector(Isa::Widen(dots[i][half]), Floats),
                                    scales * blocks[r].scale, totals[i][half]);
    }
  });
  KeepInMemory(totals);
}

// Adds one group of integers, of `group_blocks` blocks, to `totals`.
template <typename Isa, Codes kCodes, int kRows, int kPanels>
WEFT_INLINE void AddGroup(const Panels& weights, const std::byte* header, const std::byte* codes,
                          size_t apart, int group_blocks, const InputBlock* blocks, Lookahead ahead,
                          Floats (*totals)[2]) {
  constexpr int kSums = kPanels * kRows;
  Floats sums[kSums][2];
  Floats parked[kSums][2];
  for (int b = 0;; ++b, blocks += kRows) {
    Prefetch<kBlockLines<kCodes>, kPanels>(ahead, apart);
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
  constexpr size_t kStepBytes = sizeof(Words) * (kPacked<kCodes> ? 1 : 2);
  const Panels weights = task.weights;
  const int streams = kCodes == kUnpacked<kCodes> ? 1 : task.streams;
  const size_t stream_bytes = task.stream_panels * weights.panel_bytes;
  const size_t header_bytes = GroupHeaderBytes<kCodes>(weights);
  const InputBlock* blocks = task.blocks + int64_t{first_row} * weights.blocks;

  Floats totals[kMostStreams * kRows][2];
  for (int64_t s = 0; s < streams; ++s) {
    PrefetchOutput(task, panel_index + s * task.stream_panels, first_row, kRows);
    ForEachInTile<kRows>([&](int r, int half)
                             WEFT_INLINE_LAMBDA { totals[s * kRows + r][half] = Floats{}; });
  }
  for (int left = weights.depth; left > 0; left -= weights.group_size) {
    const size_t inputs = Lesser(left, weights.group_size);
    const size_t group_blocks = kIsFp4<kCodes> ? 1 : inputs / kBlockInputs;
    for (int64_t s = 0; s < streams; s += kPanels) {
      const std::byte* group = panel + s * stream_bytes;
      const Lookahead stream_ahead{ahead.next + s * stream_bytes, ahead.step};
      if constexpr (kIsFp4<kCodes>) {
        AddFp4Group<Isa, kCodes, kRows, kPanels>(weights, group, group + header_bytes, stream_bytes,
                                                 blocks, stream_ahead, &totals[s * kRows]);
      } else {
        AddGroup<Isa, kCodes, kRows, kPanels>(weights, group, group + header_bytes, stream_bytes,
                                              group_blocks, blocks, stream_ahead,
                                              &totals[s * kRows]);
      }
    }
    panel += header_bytes + inputs / 4 * kStepBytes;
    blocks += group_blocks * kRows;
    ahead.next += inputs * kBlockLines<kCodes> / kBlockInputs * ahead.step;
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
  const bool unpack = kPacked<kCodes> && tiles >= kTilesToUnpack;
  // While they work on one panel, the tiles each prefetch their share of the next.
  const size_t share = weights.panel_bytes / tiles;
  const size_t step = share / (weights.depth * kBlockLines<kCodes> / kBlockInputs) + 1;
  const std::byte* panel = weights.data + panel_index * weights.panel_bytes;
  if (task.rows == 1 && task.streams == kMostStreams) {
    return MultiplyQuantizedTile<Isa, kCodes, 1, kMostStreams>(task, panel_index, 0, panel,
                                                               {panel + kRowPrefetchBytes, step});
  }
  if (unpack) UnpackPanel<Isa, kCodes>(weights, panel, task.unpacked);
  Lookahead ahead{panel + (tiles == 1 ? kStreamPrefetchBytes : weights.panel_bytes), step};
  for (int row = 0; row < task.rows; row += kRows, ahead.next += share) {
    if (unpack && row + kRows <= task.rows) {
      MultiplyQuantizedTile<Isa, kUnpacked<kCodes>, kRows>(task, panel_index, row, task.unpacked,
                                                           ahead);
      continue;
    }
    WithRows<kRows>(Lesser(kRows, task.rows - row), [&](auto rows) {
      MultiplyQuantizedTile<Isa, kCodes, decltype(rows)::value>(task, panel_index, row, panel,
                                                                ahead);
    });
  }
}

}  // namespace weft::cpu
