// Small kernels for sm_90a with faults planted in them. Each is correct unless `fault` is above 0,
// and takes 1024 zeros.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace weft::gpusim::planted {

__global__ void WgmmaRegisters(int* data, int fault);  // 128 threads.
__global__ void WgmmaOperands(int* data, int fault);   // 160 threads.
__global__ void Handover(int* data, int fault);        // 64 threads, as for the next two.
__global__ void BulkLoad(int* data, int fault);
__global__ void BulkStore(int* data, int fault);
__global__ void TradeRegisters(int* data, int fault);  // 384 threads.
__global__ void TradeWithoutBounds(int* data, int fault);
__global__ void Cluster(int* data, int fault);  // Two blocks of 32 threads.

// An operand of 64 x 16 halves, as shared memory is to hold it.
struct Tile {
  uint16_t halves[4096];
  uint32_t leading_bytes;
  uint32_t stride_bytes;
  uint32_t swizzle;  // As a descriptor has it.
};

// This has no faults. One warpgroup stores 2 A B in row-major order: once with A in shared memory,
// and once in registers, loaded from the row-major `plain_a`.
__global__ void MultiplyTiles(const Tile* a, const Tile* b, const uint32_t* plain_a,
                              bool transposed_b, float* product);

}  // namespace weft::gpusim::planted
