#include "kernels/cuda/matmul/matmul.cuh"

namespace weft::cuda {

Kernel<MatmulParams> BF16MatmulKernel(int bits, int tile) {
  return SelectMatmul<BF16>(bits, tile, std::make_integer_sequence<int, kMmaTileCount>());
}

}  // namespace weft::cuda
