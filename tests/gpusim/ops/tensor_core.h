// The arithmetic of the tensor cores.
#pragma once

#include <cstdint>

#include "tests/gpusim/exec/lanes.h"

namespace weft::gpusim {

// D += A B, of m x n x k. All three are row-major, and n is a multiple of 8.
void MultiplyAccumulate(int chip, Half format, int m, int n, int k, const uint16_t* a,
                        const uint16_t* b, float* d);

}  // namespace weft::gpusim
