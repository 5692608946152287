#include "kernels/cuda/matmul/matmul.cuh"

namespace weft::cuda {

Kernel<MatmulParams> F16MatmulKernel(Coding coding, int tile) {
  return {"matmul", InstanceOf<MmaFamily<F16>>(coding, tile)};
}

}  // namespace weft::cuda
