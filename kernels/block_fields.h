// Takes a block of kernels/blocks.h apart. Only this file knows how the types arrange their bits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kernels/blocks.h"
#include "kernels/half.h"

namespace weft {

// Only the entries that the block's type has are set.
struct BlockFields {
  uint16_t scale;  // f16, as is the offset.
  uint16_t offset;
  int8_t scale_factors[16];
  int8_t offset_factors[8];
  uint8_t codes[BlockFormat::kMostWeights];

  float Weight(const BlockFormat& format, int k) const {
    const int level = format.has_table ? kIq4Levels[codes[k]] : codes[k] - format.zero;
    const int run = k / format.run;
    const int block = k / BlockFormat::kLeastWeights;
    return F16ToFloat(scale) * scale_factors[run] * level +
           F16ToFloat(offset) * offset_factors[block];
  }
};

namespace block_parts {

// The low nibbles of kBytes bytes are kBytes codes, and the high nibbles the next as many.
template <size_t kBytes>
void SplitNibbles(const uint8_t* __restrict bytes, size_t runs, uint8_t* __restrict codes) {
  for (; runs > 0; --runs, bytes += kBytes, codes += 2 * kBytes) {
    for (size_t j = 0; j < kBytes; ++j) codes[j] = bytes[j] & 15;
    for (size_t j = 0; j < kBytes; ++j) codes[kBytes + j] = bytes[j] >> 4;
  }
}

// Byte j has the top kBits bits of codes j, j + 32, j + 64 and so on.
template <int kBits>
void AddTopBits(const uint8_t* __restrict bytes, uint8_t* __restrict codes) {
  for (int shift = 0; shift < 8; shift += kBits, codes += 32) {
    for (int j = 0; j < 32; ++j) codes[j] |= (bytes[j] >> shift & ((1 << kBits) - 1)) << 4;
  }
}

// Bit k of four bytes is the fifth of code k.
inline void AddFifthBits(const uint8_t* bytes, uint8_t* codes) {
  for (size_t j = 0; j < 4; ++j) {
    constexpr uint64_t kEachByte = 0x0101010101010101;
    const uint64_t own_bits = (bytes[j] * kEachByte) & 0x8040201008040201;
    uint64_t eight;
    std::memcpy(&eight, codes + 8 * j, sizeof eight);
    eight |= (own_bits + 0x7F * kEachByte) >> 3 & 0x10 * kEachByte;
    std::memcpy(codes + 8 * j, &eight, sizeof eight);
  }
}

// Twelve bytes hold sixteen numbers of 6 bits. The file subtracts its offsets.
inline void ReadKFactors(const uint8_t* bytes, BlockFields& fields) {
  for (int g = 0; g < 4; ++g) {
    fields.scale_factors[g] = bytes[g] & 63;
    fields.offset_factors[g] = -(bytes[g + 4] & 63);
    fields.scale_factors[g + 4] = (bytes[g + 8] & 15) | bytes[g] >> 6 << 4;
    fields.offset_factors[g + 4] = -(bytes[g + 8] >> 4 | bytes[g + 4] >> 6 << 4);
  }
}

// Two bytes of top pairs, and then four of low nibbles.
inline void ReadXsFactors(const uint8_t* bytes, BlockFields& fields) {
  for (int g = 0; g < 8; ++g) {
    const int top = bytes[g / 4] >> g % 4 * 2 & 3;
    fields.scale_factors[g] = (top << 4 | (bytes[2 + g / 2] >> g % 2 * 4 & 15)) - 32;
  }
}

constexpr int ScaleAt(BlockType type) {
  return type == BlockType::kQ6_K ? FormatOf(type).bytes - 2 : 0;
}

}  // namespace block_parts

// Sets the scale and the offset, which is 0 if the type has none.
inline void ReadBlockHalves(BlockType type, const uint8_t* block, BlockFields& fields) {
  std::memcpy(&fields.scale, block + block_parts::ScaleAt(type), sizeof fields.scale);
  fields.offset = 0;
  if (FormatOf(type).has_offsets) std::memcpy(&fields.offset, block + 2, sizeof fields.offset);
}

// Any bytes make a block, once these two are finite.
inline void WriteBlockHalves(BlockType type, float scale, float offset, uint8_t* block) {
  StoreFloat(scale, block + block_parts::ScaleAt(type), DType::kF16, 0);
  if (FormatOf(type).has_offsets) StoreFloat(offset, block, DType::kF16, 1);
}

inline void ReadBlock(BlockType type, const uint8_t* block, BlockFields& fields) {
  using enum BlockType;
  using block_parts::SplitNibbles;
  const uint8_t* const end = block + FormatOf(type).bytes;
  ReadBlockHalves(type, block, fields);
  fields.scale_factors[0] = 1;
  std::memset(fields.offset_factors, 1, sizeof fields.offset_factors);
  switch (type) {
    case kQ4_0:
    case kQ4_1:
    case kIQ4_NL:
      return SplitNibbles<16>(end - 16, 1, fields.codes);
    case kQ5_0:
    case kQ5_1:
      SplitNibbles<16>(end - 16, 1, fields.codes);
      return block_parts::AddFifthBits(end - 20, fields.codes);
    case kQ8_0:
      std::memcpy(fields.codes, end - 32, 32);
      for (int k = 0; k < 32; ++k) fields.codes[k] ^= 128;
      return;
    case kQ4_K:
    case kQ5_K:
      SplitNibbles<32>(end - 128, 4, fields.codes);
      if (type == kQ5_K) block_parts::AddTopBits<1>(block + 16, fields.codes);
      return block_parts::ReadKFactors(block + 4, fields);
    case kQ6_K:
      SplitNibbles<64>(block, 2, fields.codes);
      block_parts::AddTopBits<2>(block + 128, fields.codes);
      block_parts::AddTopBits<2>(block + 160, fields.codes + 128);
      std::memcpy(fields.scale_factors, block + 192, sizeof fields.scale_factors);
      return;
    case kIQ4_XS:
      SplitNibbles<16>(end - 128, 8, fields.codes);
      return block_parts::ReadXsFactors(block + 2, fields);
  }
}

}  // namespace weft
