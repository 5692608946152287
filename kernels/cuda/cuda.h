#pragma once

#include <memory>
#include <set>
#include <string>

#include "kernels/backend.h"
#include "kernels/cuda/options.h"

namespace weft {

inline constexpr int kCudaCheapRows = 32;

constexpr Traits CudaTraits(DType activations) {
  return {
      .activations = activations,
      .has_one_float_type = true,
      .batch_tokens = 2048,
      .batch_sequences = 256,
      .cheap_rows = kCudaCheapRows,
      .head_rows = 256,
      // Halving it gives chunks of every tile's size, and decoding past the first piece of keys.
      .proof_tokens = 333,
      // The driver loads a kernel when it first runs.
      .reserved_bytes = size_t{64} << 20};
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
