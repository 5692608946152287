#include "runtime/checkpoint/expansion.h"

#include <utility>
#include <variant>
#include <vector>

#include "kernels/half.h"
#include "kernels/reference/reference.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/linear.h"

namespace weft {

DType StoredExpansion::dtype() const {
  const auto of = [](const StoredLinear& layer) {
    return layer.format == WeightFormat::kFloat ? layer.dtype : DType::kF32;
  };
  return !keys || of(*keys) == of(main) ? of(main) : DType::kF32;
}

absl::StatusOr<DenseMatrix> ReadExpansion(const StoredExpansion& stored, const LatentShape& shape,
                                          const QuantizationConfig& config, TensorReader& reader) {
  WEFT_ASSIGN_OR_RETURN(std::vector<LinearWeights> main,
                        ReadFused({&stored.main, 1}, std::nullopt, config, reader));
  if (auto* dense = std::get_if<DenseMatrix>(&main[0].matrix); dense != nullptr && !stored.keys) {
    return std::move(*dense);
  }
  reference::HostMatrix rows = reference::Dequantize(main[0].matrix);
  reference::HostMatrix keys;
  if (stored.keys) {
    WEFT_ASSIGN_OR_RETURN(const std::vector<LinearWeights> read,
                          ReadFused({&*stored.keys, 1}, std::nullopt, config, reader));
    keys = reference::Dequantize(read[0].matrix);
  }

  const int head_rows = shape.key_size + shape.value_size;
  DenseMatrix whole{shape.latent, shape.heads * head_rows, stored.dtype()};
  whole.values.resize(SizeOf(whole.dtype) * whole.inputs * whole.outputs);
  size_t index = 0;
  for (int row = 0, next_main_row = 0; row < whole.outputs; ++row) {
    const int channel = row % head_rows;
    const bool is_apart = stored.keys && channel < shape.key_size;
    for (int input = 0; input < shape.latent; ++input) {
      const float weight = is_apart ? keys[row / head_rows * shape.latent + input][channel]
                                    : rows[next_main_row][input];
      StoreFloat(weight, whole.values.data(), whole.dtype, index++);
    }
    if (!is_apart) ++next_main_row;
  }
  return whole;
}

}  // namespace weft
