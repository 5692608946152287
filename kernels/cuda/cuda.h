#pragma once

#include <memory>
#include <set>
#include <string>

#include "kernels/backend.h"
#include "kernels/cuda/options.h"

namespace weft {

constexpr Traits CudaTraits(DType activations) {
  return {.activations = activations,
          .has_one_float_type = true,
          .batch_tokens = 2048,
          .batch_sequences = 256,
          .cheap_rows = 32,
          .head_rows = 256,
          // The driver records a graph for each size of decode step when it first comes up.
          .reserved_bytes = size_t{256} << 20};
}

struct CudaOpening {
  std::unique_ptr<Backend> backend;
  std::string why_not;  // Set when there is no back end: no CUDA in the build, no driver, old chip.
};

// `activations` is f16 or bf16.
CudaOpening OpenCudaBackend(int device, DType activations, const CudaOptions& options = {});

// What CudaTuning::avoided may hold.
std::set<std::string> CudaCandidateNames();

}  // namespace weft
