// `weight` is [outputs, inputs], but for gpt-oss's experts, which are [inputs, outputs].
#include "runtime/checkpoint/formats/formats.h"
#include "runtime/checkpoint/formats/transposed.h"
#include "runtime/checkpoint/huge_pages.h"

namespace weft::formats {

void FindFloats(const Module& module, StoredLinear& layer) {
  layer.weights = module.Required("weight", kFloatTypes,
                                  layer.input_first ? TensorShape{layer.inputs, layer.outputs}
                                                    : TensorShape{layer.outputs, layer.inputs});
  if (layer.weights != nullptr) layer.dtype = layer.weights->float_type().value_or(layer.dtype);
}

absl::StatusOr<Matrix> ReadFloats(const StoredLinear& layer, const QuantizationConfig& /*config*/,
                                  TensorReader& reader) {
  const StoredTensor& tensor = *layer.weights;
  DenseMatrix dense{.inputs = layer.inputs, .outputs = layer.outputs, .dtype = layer.dtype};
  dense.values = ZerosOnHugePages<std::byte>(tensor.bytes);
  std::byte* const to = dense.values.data();
  WEFT_RETURN_IF_ERROR(!layer.input_first ? reader.Read(tensor, dense.values)
                       : layer.dtype == DType::kF32
                           ? ReadTransposed(tensor, reader, reinterpret_cast<uint32_t*>(to))
                           : ReadTransposed(tensor, reader, reinterpret_cast<uint16_t*>(to)));
  return Matrix(std::move(dense));
}

}  // namespace weft::formats
