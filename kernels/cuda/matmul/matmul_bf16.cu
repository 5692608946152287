#include "kernels/cuda/matmul/matmul.cuh"

namespace weft::cuda {

Kernel<MatmulParams> BF16MatmulKernel(Coding coding, int tile) {
  return {"matmul", InstanceOf<MmaFamily<BF16>>(coding, tile)};
}

}  // namespace weft::cuda
