// The matrix that turns latent attention's latents into keys and values. Back ends take it in
// floats.
#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "kernels/weights.h"
#include "runtime/checkpoint/stored_linear.h"
#include "runtime/checkpoint/tensor_reader.h"

namespace weft {

struct StoredExpansion {
  // The whole matrix; or if there are `keys`, each head's values.
  StoredLinear main;
  // A GGUF file has the keys' part apart, from each head's key back to the latent.
  std::optional<StoredLinear> keys;

  // A quantized matrix is written out in f32, so that only the back end rounds it.
  DType dtype() const;
};

absl::StatusOr<DenseMatrix> ReadExpansion(const StoredExpansion& stored, const LatentShape& shape,
                                          const QuantizationConfig& config, TensorReader& reader);

}  // namespace weft
