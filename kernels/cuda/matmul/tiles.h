// The shapes in which the matmul kernels are compiled. They differ in speed alone.
#pragma once

#include <array>

#include "kernels/cuda/matmul/layout.h"

namespace weft::cuda {

enum class TileKind { kMma, kWgmma };

inline constexpr int kMmaTokens = 8;
// What each of two blocks may have of a multiprocessor's shared memory on sm_86 and sm_89.
inline constexpr int kSmallestSharedHalf = 49 * 1024;
// Each of a wgmma block's loading warps fills every fourth stage.
inline constexpr int kLoadingWarps = 4;

struct Tile {
  TileKind kind = TileKind::kMma;
  int tokens = 0;
  int strips = 0;  // A warp sums each.
  bool serves_all = false;
  // TileAt() sets these.
  Coding coding = Coding::kDense;
  int stage_units = 0;

  constexpr bool Serves(Coding weights) const { return serves_all || HasAllTiles(weights); }
  constexpr int bits() const { return BitsOf(coding); }
  constexpr int columns() const { return strips * kStripColumns; }
  constexpr int summing_threads() const { return strips * 32; }
  constexpr int threads() const {
    return summing_threads() + (kind == TileKind::kWgmma ? kLoadingWarps * 32 : 0);
  }
  // A narrow tile leaves half of a multiprocessor to another block, and may be split by pieces.
  constexpr bool narrow() const { return strips == 4; }
  // Whether a thread has the registers for a total beside a piece's sums. If not, the tile serves
  // only matrices of one piece.
  constexpr bool folds() const { return tokens <= 88; }

  // A stage holds inputs, then weights, then room for a group's scales at every unit.
  constexpr int input_bytes() const { return tokens * stage_units * kUnitRows * 2; }
  constexpr int strip_bytes() const { return stage_units / 2 * PairWords(coding) * 4; }
  constexpr int weight_bytes() const { return strips * strip_bytes(); }
  constexpr int scale_bytes() const {
    return HasGroups(coding) ? strips * stage_units * kStripColumns * 4 : 0;
  }
  // wgmma's swizzle needs aligned inputs.
  constexpr int stage_bytes() const {
    return RoundUp(input_bytes() + weight_bytes() + scale_bytes(),
                   kind == TileKind::kWgmma ? 1024 : 1);
  }

  // A launch has as many stages between these as the chip has room for.
  constexpr int least_stages() const { return kind == TileKind::kWgmma ? kLoadingWarps : 2; }
  constexpr int most_stages() const {
    if (kind == TileKind::kWgmma) return 6;
    return stage_units == 2 ? 4 : 3;
  }
  // A wgmma block keeps two mbarriers for each stage, after the last of them.
  constexpr int shared_bytes(int stages) const {
    return stages * (stage_bytes() + (kind == TileKind::kWgmma ? 16 : 0));
  }
};

// With 4-bit weights, the wide tiles do more than 128 FLOP for each byte that they load. 72 and 88
// are the most tokens whose sums fit each kernel's registers twice.
inline constexpr auto kTiles = std::to_array<Tile>({
    {TileKind::kMma, 8, 4, true},
    {TileKind::kMma, 16, 4},
    {TileKind::kMma, 32, 4, true},
    {TileKind::kMma, 64, 4},
    {TileKind::kMma, 72, 8, true},
    {TileKind::kMma, 128, 8},
    {TileKind::kWgmma, 64, 4, true},
    {TileKind::kWgmma, 88, 8, true},
    {TileKind::kWgmma, 128, 8},
});
inline constexpr int kTileCount = kTiles.size();

constexpr Tile TileAt(Coding coding, int index) {
  Tile tile = kTiles[index];
  tile.coding = coding;
  tile.stage_units = 4;
  if (tile.shared_bytes(tile.least_stages()) > kSmallestSharedHalf) tile.stage_units = 2;
  return tile;
}

}  // namespace weft::cuda
