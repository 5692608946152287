// The arithmetic of the tensor cores, which mma and wgmma share. It follows Khattak and Mikaitis's
// model of real chips (arXiv 2512.07004). A chip takes the products in rounds, and in each it does
// this:
//
// 1. It forms exact products. Each takes the sum of its factors' exponents, so it may be up to 4
//    times that power of two. Zeros drop out.
// 2. It aligns them and the accumulator to the largest exponent, and cuts each toward zero after a
//    fixed number of fraction bits.
// 3. It adds them exactly, and cuts the sum toward zero to an f32.
//
// Before sm_90, a round has 8 products and keeps 24 bits. From then on it has 16 and keeps 25.
#pragma once

#include <cstdint>

#include "tests/gpusim/exec/lanes.h"

namespace weft::gpusim {

// D += A B, of m x n x k, up to 64 x 256 x 16. All three are row-major, and every size is a
// multiple of 8.
void MultiplyAccumulate(int chip, Half format, int m, int n, int k, const uint16_t* a,
                        const uint16_t* b, float* d);

}  // namespace weft::gpusim
