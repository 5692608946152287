#pragma once

#include <string_view>
#include <vector>

namespace weft::gpusim {

struct PtxImage {
  int architecture = 0;  // 80 for compute_80.
  std::string_view text;
};

// Finds the PTX in what nvcc passes to __cudaRegisterFatBinary. The layout is not documented.
std::vector<PtxImage> ReadFatbin(const void* wrapper);

}  // namespace weft::gpusim
