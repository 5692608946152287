#include "kernels/cuda/matmul/plans.h"

#include <algorithm>

namespace weft::cuda {
namespace {

// The driver takes this much shared memory for each block.
constexpr size_t kReservedSharedBytes = 1024;
// Each tile reads the weights anew, so more small ones than this lose to larger tiles.
constexpr int kMostSmallTilesDown = 4;

int BlocksOf(dim3 grid) { return static_cast<int>(grid.x * grid.y * grid.z); }

}  // namespace

bool Suits(int index, Coding coding, int rows) {
  const Tile& tile = kTiles[index];
  if (!tile.Serves(coding)) return false;
  if (rows <= kMostMemoryBoundRows) return index == SmallestTile(coding, rows);
  if (!tile.narrow()) return 2 * rows > tile.tokens;
  if (tile.tokens == kMostMemoryBoundRows) return rows <= kMostSmallTilesDown * tile.tokens;
  return tile.tokens > kMostMemoryBoundRows;
}

int SmallestTile(Coding coding, int rows) {
  const auto holds = [&](const Tile& tile) { return tile.Serves(coding) && rows <= tile.tokens; };
  return static_cast<int>(std::ranges::find_if(kTiles, holds) - kTiles.begin());
}

bool FillsChip(const DeviceInfo& device, int tile, const PackedMatrix& matrix, int rows) {
  return BlocksOf(GridOf({tile}, matrix, rows)) >= 2 * device.multiprocessors;
}

bool CanRun(const DeviceInfo& device, MatmulPlan plan, const PackedMatrix& matrix) {
  const Tile& tile = TileOf(plan);
  if (tile.kind == TileKind::kWgmma && device.capability != 90) return false;
  if (!tile.Serves(matrix.coding)) return false;
  if (matrix.pieces() == 1) return !plan.split;
  return plan.split ? tile.narrow() : tile.folds();
}

std::vector<MatmulPlan> MatmulCandidates(const DeviceInfo& device, const PackedMatrix& matrix,
                                         int rows) {
  std::vector<MatmulPlan> plans;
  for (int tile = 0; tile < kTileCount; ++tile) {
    if (!Suits(tile, matrix.coding, rows)) continue;
    const bool fills_chip = FillsChip(device, tile, matrix, rows);
    for (const bool split : {false, true}) {
      const MatmulPlan padded{tile, split};
      if (!CanRun(device, padded, matrix) || (split && fills_chip)) continue;
      plans.push_back(padded);
      const MatmulPlan bare{tile, split, false};
      // A wide tile has its multiprocessor to itself in any case.
      if (kTiles[tile].narrow() && LaunchShapeOf(device, bare, matrix, rows).shared_bytes <
                                       LaunchShapeOf(device, padded, matrix, rows).shared_bytes) {
        plans.push_back(bare);
      }
    }
  }
  return plans;
}

dim3 GridOf(MatmulPlan plan, const PackedMatrix& matrix, int rows) {
  // Each expert that is chosen may end in a run of a single row, and none gets a row twice.
  const int tokens = TileOf(plan).tokens;
  const int choices = rows * matrix.chosen;
  const int runs = std::min((choices + std::min(choices, matrix.experts) * (tokens - 1)) / tokens,
                            matrix.experts * CeilDiv(rows, tokens));
  return {static_cast<unsigned>(runs),
          static_cast<unsigned>(CeilDiv(matrix.strips, TileOf(plan).strips)),
          static_cast<unsigned>(plan.split ? matrix.pieces() : 1)};
}

int StagesOf(const DeviceInfo& device, const Tile& tile) {
  const size_t room = tile.narrow()
                          ? device.shared_bytes_per_multiprocessor / 2 - kReservedSharedBytes
                          : device.shared_bytes_per_block;
  return std::clamp<int>(room / tile.shared_bytes(1), tile.least_stages(), tile.most_stages());
}

LaunchShape LaunchShapeOf(const DeviceInfo& device, MatmulPlan plan, const PackedMatrix& matrix,
                          int rows) {
  const Tile tile = TileAt(matrix.coding, plan.tile);
  const dim3 grid = GridOf(plan, matrix, rows);
  const size_t one_too_many = CeilDiv(BlocksOf(grid), device.multiprocessors) + 1;
  const size_t even_share = plan.padded ? device.shared_bytes_per_block / one_too_many : 0;
  return {grid, dim3(tile.threads()),
          std::max<size_t>(tile.shared_bytes(StagesOf(device, tile)), even_share)};
}

}  // namespace weft::cuda
