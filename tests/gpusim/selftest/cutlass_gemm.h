// NVIDIA's CUTLASS, unmodified: its three-stage tensor-core GEMM for sm_80.
#pragma once

#include <cstdint>

namespace weft::gpusim {

// out (m x n, row-major) = a (m x k) b (k x n), from f16 on the device. TN has a row-major and b
// column-major; NT has them the other way round. They return whether CUTLASS launched.
bool CutlassGemmTN(int m, int n, int k, const uint16_t* a, const uint16_t* b, float* out);
bool CutlassGemmNT(int m, int n, int k, const uint16_t* a, const uint16_t* b, float* out);

}  // namespace weft::gpusim
