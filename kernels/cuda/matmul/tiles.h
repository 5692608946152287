// The shapes in which the matmul kernel is compiled. They differ in speed alone.
#pragma once

#include "kernels/cuda/matmul/layout.h"

namespace weft::cuda {

// A block has a warp for each of its strips.
inline constexpr int kTileStrips = 4;
inline constexpr int kTileThreads = kTileStrips * 32;
inline constexpr int kMmaTokens = 8;
inline constexpr int kTileCount = 4;

struct Tile {
  int bits = 0;
  int tokens = 0;
  int stage_units = 0;
  int stages = 0;

  // A stage holds inputs, then weights, then room for a group's scales at every unit.
  constexpr int input_bytes() const { return tokens * stage_units * kUnitRows * 2; }
  constexpr int weight_bytes() const { return kTileStrips * stage_units * UnitWords(bits) * 4; }
  constexpr int scale_bytes() const {
    return bits == kDenseBits ? 0 : kTileStrips * stage_units * kStripColumns * 4;
  }
  constexpr int stage_bytes() const { return input_bytes() + weight_bytes() + scale_bytes(); }
  constexpr int shared_bytes() const { return stages * stage_bytes(); }
};

// Tiles 0 to 3 take 8, 16, 32 and 64 tokens.
constexpr Tile TileAt(int bits, int index) {
  const int tokens = kMmaTokens << index;
  if (index == kTileCount - 1 && bits > 4) return {bits, tokens, 2, 4};
  return {bits, tokens, bits == kDenseBits ? 2 : 4, 3};
}

}  // namespace weft::cuda
