#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tests/gpusim/exec/program.h"

namespace weft::gpusim {

struct Launch {
  const Program* program = nullptr;
  std::array<uint32_t, 3> grid = {};
  std::array<uint32_t, 3> block = {};
  size_t dynamic_shared_bytes = 0;
  std::vector<std::byte> parameters;
  std::array<uint32_t, 3> cluster = {1, 1, 1};  // In blocks. It divides the grid.
  int chip = 0;                                 // These two are as in Settings.
  bool allow_shared_races = false;
  bool overlaps = false;  // It may start before earlier kernels have ended.

  int64_t blocks() const { return int64_t{grid[0]} * grid[1] * grid[2]; }
  int64_t threads() const { return int64_t{block[0]} * block[1] * block[2]; }
  int cluster_blocks() const { return cluster[0] * cluster[1] * cluster[2]; }
  int block_warps() const { return (threads() + kLanes - 1) / kLanes; }
  int cluster_warps() const { return cluster_blocks() * block_warps(); }
};

}  // namespace weft::gpusim
