// The integers of compressed-tensors. Its tensors are the transposes of gptq_v2's, and a symmetric
// layer has no zero points.
#include <utility>

#include "runtime/checkpoint/formats/integers.h"
#include "runtime/checkpoint/formats/transposed.h"
#include "runtime/checkpoint/huge_pages.h"

namespace weft::formats {
namespace {

template <typename T>
std::vector<T> Transposed(const std::vector<T>& from, size_t columns) {
  std::vector<T> to(from.size());
  Transpose<T>(from, columns, to.data(), from.size() / columns);
  return to;
}

}  // namespace

void FindPackQuantized(const Module& module, StoredLinear& layer) {
  layer.bits =
      WidthOf(layer.inputs, module.Extent("weight_packed", 1), {4, 8}, module.config().bits);
  layer.groups = CountGroups(module, "weight_scale", 1, layer.inputs);
  layer.weights =
      module.Required("weight_packed", kWords, {layer.outputs, WordsFor(layer.inputs, layer.bits)});
  layer.scales = module.Required("weight_scale", kFloatTypes, {layer.outputs, layer.groups});
  if (module.config().asymmetric || module.Peek("weight_zero_point") != nullptr) {
    layer.zeros = module.Required("weight_zero_point", kWords,
                                  {WordsFor(layer.outputs, layer.bits), layer.groups});
  }
  layer.group_of_input = module.Optional("weight_g_idx", kWords, {layer.inputs});
  module.Ignore("weight_shape");
  FindGroupSize(module, layer);
}

absl::StatusOr<Matrix> ReadPackQuantized(const StoredLinear& layer,
                                         const QuantizationConfig& config, TensorReader& reader) {
  WEFT_ASSIGN_OR_RETURN(PackedMatrix packed, ReadGroupsAndScales(layer, config, reader));
  packed.scales = Transposed(packed.scales, layer.groups);
  if (layer.zeros == nullptr) {
    packed.zeros.assign(packed.scales.size(), 1 << (layer.bits - 1));
  } else {
    WEFT_ASSIGN_OR_RETURN(const std::vector<uint32_t> zeros, reader.ReadWords(*layer.zeros));
    packed.zeros = UnpackZeros(Transposed(zeros, layer.groups), layer);
  }
  packed.codes = ZerosOnHugePages<uint32_t>(layer.weights->bytes / sizeof(uint32_t));
  WEFT_RETURN_IF_ERROR(ReadTransposed(*layer.weights, reader, packed.codes.data()));
  return Arrange(std::move(packed), reader.threads());
}

}  // namespace weft::formats
