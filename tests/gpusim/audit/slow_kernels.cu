// Kernels that ptxas can only make slow, one at a time, for the tests of cmake/strict-nvcc.
#include "kernels/cuda/base/hopper.cuh"

namespace weft::cuda {

#ifdef SPILLED
// Holds 64 values, in the 32 registers that its bounds leave.
__global__ void __launch_bounds__(1024, 2) Spilled(volatile float* values) {
  float held[64];
  for (int i = 0; i < 64; ++i) held[i] = values[i];
  for (int i = 0; i < 64; ++i) values[i] = held[63 - i];
}
#endif

#ifdef SERIALIZED
// Changes an accumulator between two wgmmas of one group.
__global__ void Serialized(float* values) {
  const MatrixDescriptor tile(0, 0, 1024, Swizzle::k128);
  float sums[8][4] = {};
  FenceWgmma();
  Wgmma<F16>(sums, tile, tile);
  sums[0][0] += values[0];
  Wgmma<F16>(sums, tile, tile);
  CommitWgmma();
  AwaitWgmma<0>();
  for (int i = 0; i < 32; ++i) values[i] = sums[i / 4][i % 4];
}
#endif

}  // namespace weft::cuda
