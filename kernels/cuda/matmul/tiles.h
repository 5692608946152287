// The shapes in which the matmul kernel is compiled. They differ in speed alone.
#pragma once

#include <algorithm>
#include <array>

#include "kernels/cuda/matmul/layout.h"

namespace weft::cuda {

inline constexpr int kMmaTokens = 8;
// Floats from one token to the next where a warp's sums pass through shared memory.
inline constexpr int kSumsStride = kStripColumns + 4;

struct Tile {
  int warp_tokens = 0;
  int warp_strips = 0;
  int token_warps = 0;
  int strip_warps = 0;
  int stage_units = 0;
  int stages = 0;
  // Whether it has the registers for a running total, and so can walk several pieces.
  bool walks = true;

  constexpr int tokens() const { return warp_tokens * token_warps; }
  constexpr int strips() const { return warp_strips * strip_warps; }
  constexpr int warps() const { return token_warps * strip_warps; }
  constexpr int threads() const { return warps() * 32; }

  // A stage holds inputs, then weights, then room for a group's scales at every unit.
  constexpr int input_bytes() const { return tokens() * stage_units * kUnitRows * 2; }
  constexpr int weight_bytes(int bits) const {
    return strips() * stage_units * UnitWords(bits) * 4;
  }
  constexpr int stage_bytes(int bits) const {
    const int scale_bytes = bits == kDenseBits ? 0 : strips() * stage_units * kStripColumns * 4;
    return input_bytes() + weight_bytes(bits) + scale_bytes;
  }
  constexpr int shared_bytes(int bits) const {
    return std::max(stages * stage_bytes(bits), warps() * warp_tokens * kSumsStride * 4);
  }
};

inline constexpr int kTileCount = 5;

// By rising size.
constexpr std::array<Tile, kTileCount> TilesFor(int bits) {
  if (bits == 4) {
    return {{{8, 1, 1, 4, 4, 4},
             {16, 1, 1, 4, 4, 4},
             {32, 1, 1, 4, 4, 4},
             {64, 1, 1, 8, 2, 4},
             {64, 2, 2, 4, 2, 3, false}}};
  }
  if (bits == 8) {
    return {{{8, 1, 1, 4, 2, 5},
             {16, 1, 1, 4, 2, 4},
             {32, 1, 1, 4, 2, 4},
             {64, 1, 1, 8, 2, 3},
             {64, 2, 2, 2, 2, 3, false}}};
  }
  return {{{8, 1, 1, 4, 2, 3},
           {16, 1, 1, 4, 2, 3},
           {32, 1, 1, 4, 2, 3},
           {64, 1, 2, 4, 2, 3},
           {64, 2, 2, 2, 2, 3, false}}};
}

}  // namespace weft::cuda
