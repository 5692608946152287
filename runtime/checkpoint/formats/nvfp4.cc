// Each 16 codes of an output share an E4M3 scale, and the whole matrix has one more number.
// compressed-tensors divides by that number, and ModelOpt multiplies by it.
#include <cmath>
#include <utility>

#include "runtime/checkpoint/formats/minifloats.h"

namespace weft::formats {

void FindNvFp4(const Module& module, StoredLinear& layer) {
  const bool by_modelopt = module.Peek("weight_packed") == nullptr;
  layer.weights = module.Required(by_modelopt ? "weight" : "weight_packed", {"U8"},
                                  {layer.outputs, layer.inputs / 2});
  SetFp4Groups(module, 16, layer);
  layer.scales = module.Required("weight_scale", {"F8_E4M3"}, {layer.outputs, layer.groups});
  if (by_modelopt) {
    layer.multiplier = module.Number("weight_scale_2");
  } else {
    layer.divisor = module.Number("weight_global_scale");
  }
}

absl::StatusOr<Matrix> ReadNvFp4(const StoredLinear& layer, const QuantizationConfig& /*config*/,
                                 TensorReader& reader) {
  WEFT_ASSIGN_OR_RETURN(MinifloatMatrix matrix,
                        ReadCodesAndScales(layer, Minifloat::kNvFp4, reader));
  const StoredTensor& tensor = layer.divisor != nullptr ? *layer.divisor : *layer.multiplier;
  WEFT_ASSIGN_OR_RETURN(const std::vector<float> number, reader.ReadFloats(tensor));
  const float scale = layer.divisor != nullptr ? 1 / number[0] : number[0];
  if (!std::isfinite(scale)) {
    return tensor.Error("is too small to divide by; the checkpoint is damaged");
  }
  matrix.output_scales.assign(layer.outputs, scale);
  return Matrix(std::move(matrix));
}

}  // namespace weft::formats
