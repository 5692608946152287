// Linked in place of the CUDA back end when the build has no usable nvcc.
#include "kernels/cuda/cuda.h"

namespace weft {

CudaOpening OpenCudaBackend(int /*device*/, DType /*activations*/, const CudaOptions& /*options*/) {
  return {nullptr, "this binary was built without CUDA"};
}

std::set<std::string> CudaCandidateNames() { return {}; }

}  // namespace weft
