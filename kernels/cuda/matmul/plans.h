// The ways in which a matmul can be spread over the chip. No choice changes a bit of the result.
#pragma once

#include <vector>

#include "kernels/cuda/base/context.h"
#include "kernels/cuda/matmul/layout.h"
#include "kernels/cuda/matmul/tiles.h"

namespace weft::cuda {

struct MatmulPlan {
  int tile = 0;        // In kTiles.
  bool split = false;  // Each piece of the summed axis has a block of its own.
  // Blocks that start while an earlier kernel runs go wherever there is room, and the fullest
  // multiprocessor then sets the pace. Asking for more shared memory holds each to an even share.
  bool padded = true;

  auto operator<=>(const MatmulPlan&) const = default;
};

constexpr const Tile& TileOf(MatmulPlan plan) { return kTiles[plan.tile]; }

// With up to this many rows, time goes to reading the weights, and one tile should hold them all.
inline constexpr int kMostMemoryBoundRows = 32;
// The tile that does so.
int SmallestTile(Coding coding, int rows);
// Whether a tile is worth timing for so many rows.
bool Suits(int tile, Coding coding, int rows);
// Splitting pays only while whole tiles leave places on the chip empty.
bool FillsChip(const DeviceInfo& device, int tile, const PackedMatrix& matrix, int rows);

bool CanRun(const DeviceInfo& device, MatmulPlan plan, const PackedMatrix& matrix);

// The plans that are worth timing. There is always one with mma.sync, and those come first.
std::vector<MatmulPlan> MatmulCandidates(const DeviceInfo& device, const PackedMatrix& matrix,
                                         int rows);

// With experts, it serves any way in which the rows may choose them.
dim3 GridOf(MatmulPlan plan, const PackedMatrix& matrix, int rows);
// The depth of the pipeline in shared memory.
int StagesOf(const DeviceInfo& device, const Tile& tile);
LaunchShape LaunchShapeOf(const DeviceInfo& device, MatmulPlan plan, const PackedMatrix& matrix,
                          int rows);

}  // namespace weft::cuda
