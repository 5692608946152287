// Small kernels with faults planted in them. Each is correct for `fault` 0, and takes 1024 zeros.
#pragma once

#include <cuda_runtime_api.h>

namespace weft::gpusim::planted {

inline constexpr int kWords = 1024;

__global__ void GlobalAccess(int* data, int fault);
__global__ void SharedAccess(int* data, int fault);  // Takes 256 bytes of dynamic shared memory.
__global__ void LocalAccess(int* data, int fault);
__global__ void BetweenWarps(int* data, int fault);
__global__ void BetweenLanes(int* data, int fault);
__global__ void NamedBarriers(int* data, int fault);
__global__ void SharedAtomics(int* data, int fault);
__global__ void AsyncCopies(int* data, int fault);
__global__ void BetweenBlocks(int* data, int fault);
// These two leave the sum of the blocks' numbers in data[1].
__global__ void LastBlockMerges(int* data, int fault);
__global__ void OneThreadPublishes(int* data, int fault);
__global__ void Divergence(int* data, int fault);
__global__ void Stops(int* data, int fault);

__global__ void UnknownInstruction(int* data);
__global__ void UnknownModifier(float* data);
__global__ void FusibleProduct(unsigned* data);
__global__ void RoundedProduct(unsigned* data);

// The line of GlobalAccess that makes the access.
extern const int kGlobalAccessLine;

// These have no faults.
__global__ void Add(int* data, int amount);  // To each thread's word. At most 256 threads.
__global__ void RecordOrder(int* data);      // data[1 + n] = the nth block to run.
__global__ void CopyUnwrittenShared(int* data);
// Each of `rounds` rounds reads `source` and shared memory, `stride` elements apart.
__global__ void StridedWords(const int* source, int* out, int stride, int rounds);
__global__ void StridedVectors(const int4* source, int* out, int stride, int rounds);
__global__ void TwoMmas(float* out, int working_blocks);

}  // namespace weft::gpusim::planted
