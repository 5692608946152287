// Linked in place of the CUDA back end when the build has no usable nvcc.
#include "kernels/cuda/cuda.h"

namespace weft {

CudaOpening OpenCudaBackend(int /*device*/, DType /*activations*/) {
  return {nullptr, "this binary was built without CUDA"};
}

}  // namespace weft
