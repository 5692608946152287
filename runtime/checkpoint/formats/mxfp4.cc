// Each 32 codes of an output share a power of two. gpt-oss's `blocks` and compressed-tensors'
// `weight_packed` hold the same bytes in different shapes.
#include "runtime/checkpoint/formats/minifloats.h"

namespace weft::formats {

void FindMxFp4(const Module& module, StoredLinear& layer) {
  constexpr int kGroup = 32;
  const bool in_blocks = module.Peek("blocks") != nullptr;
  layer.weights =
      in_blocks
          ? module.Required("blocks", {"U8"}, {layer.outputs, layer.inputs / kGroup, kGroup / 2})
          : module.Required("weight_packed", {"U8"}, {layer.outputs, layer.inputs / 2});
  SetFp4Groups(module, kGroup, layer);
  layer.scales = module.Required(in_blocks ? "scales" : "weight_scale", {"U8", "F8_E8M0"},
                                 {layer.outputs, layer.groups});
}

absl::StatusOr<Matrix> ReadMxFp4(const StoredLinear& layer, const QuantizationConfig& /*config*/,
                                 TensorReader& reader) {
  return ReadCodesAndScales(layer, Minifloat::kMxFp4, reader);
}

}  // namespace weft::formats
