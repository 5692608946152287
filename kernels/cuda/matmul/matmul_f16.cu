#include "kernels/cuda/matmul/matmul.cuh"

namespace weft::cuda {

Kernel<MatmulParams> F16MatmulKernel(int bits, int tile) {
  return SelectMatmul<F16>(bits, tile, std::make_integer_sequence<int, kMmaTileCount>());
}

}  // namespace weft::cuda
