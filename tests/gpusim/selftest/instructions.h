// Device code whose right answers come from elsewhere: the host's compiler, the host half of CUDA's
// own headers, or a plain loop.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <vector>

namespace weft::gpusim {

// One source, compiled for the host and for the device.
struct Twin {
  const char* name;
  uint64_t (*on_host)(uint64_t a, uint64_t b, uint64_t c);
  // Thread i takes inputs[3i], inputs[3i + 1] and inputs[3i + 2].
  void (*kernel)(const uint64_t* inputs, uint64_t* outputs);
  uint64_t float_ulps = 0;  // How far off a result that is a float may be.
};

std::vector<Twin> Twins();

inline constexpr int kExchanges = 12;

// One warp. Lane l writes out[32 e + l] for each exchange e, as instructions_test.cc lists them.
__global__ void Exchange(const int* values, int* out);

// out (16 x 8) = a (16 x 16) b + 1, all row-major, through cp.async, ldmatrix and mma.
__global__ void MultiplyF16(const uint16_t* a, const uint16_t* b, float* out);
__global__ void MultiplyBF16(const uint16_t* a, const uint16_t* b, float* out);

// Thread t copies t bytes of 16 into out[16 t], and the rest become zeros.
__global__ void CopyPadded(const uint8_t* source, uint8_t* out);

// Folds every thread's value into totals[0..5] by sum, min, max, or, xor and a wrapping count.
__global__ void Accumulate(const int* values, long long* totals);

// CUB, unmodified.
__global__ void CubSum(const int* values, int count, int* sum);  // In blocks of 256.
__global__ void CubSortAndScan(int* values);  // Sorts 256 values, then gives their running sums.

}  // namespace weft::gpusim
