// The registers that tell a thread where it is.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "tests/gpusim/exec/launch.h"

namespace weft::gpusim {

using Coordinates = std::array<uint32_t, 3>;

struct ThreadPlace {
  int64_t cluster = 0;  // In the grid. With no clusters, each block is one.
  int rank = 0;         // Of the block in the cluster.
  int thread = 0;       // In the block.
};

// Returns the register's number, or -1.
int FindSpecial(std::string_view name);
// Such a register is the same in every thread of a block.
bool DependsOnCluster(int special);
uint32_t ValueOfSpecial(int special, const Launch& launch, ThreadPlace place);

Coordinates BlockIndexOf(const Launch& launch, ThreadPlace place);

}  // namespace weft::gpusim
