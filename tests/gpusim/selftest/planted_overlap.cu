#include "kernels/cuda/base/hopper.cuh"
#include "tests/gpusim/selftest/planted_overlap.h"

namespace weft::gpusim::planted {

__global__ void WaitsInEveryThread(const int* constants, int* data, int fault) {
  __shared__ alignas(16) int copy[4];
  __shared__ uint64_t barrier_bytes;
  const cuda::Mbarrier barrier{cuda::SharedAddress(&barrier_bytes)};
  int* const mine = data + threadIdx.x;
  int value = __ldg(constants + threadIdx.x);
  if (fault == 1) __stcg(mine, 0);
  if (fault == 2) atomicAdd(mine, 0);
  if (fault == 3) value += __ldcg(mine);
  if (fault == 4 && threadIdx.x == 0) {
    barrier.Init(1);
    cuda::FenceSharedForAsync();
    barrier.ExpectAndArrive(sizeof copy);
    cuda::CopyBulk(cuda::SharedAddress(copy), data, sizeof copy, barrier);
    barrier.Await(0);
  }
  if (fault == 5) return;
  cuda::AwaitEarlierKernels();
  *mine = value + (fault == 6 ? __ldg(mine) : *mine);
}

__global__ void WaitsInOneThread(const int* constants, int* data, int fault) {
  if (threadIdx.x == 0) cuda::AwaitEarlierKernels();
  if (fault == 1) __syncwarp();
  if (fault == 0) __syncthreads();
  data[threadIdx.x] += constants[threadIdx.x];
}

}  // namespace weft::gpusim::planted
