// `weight` holds E4M3 codes. A scale multiplies them, whatever its name, and covers the whole
// matrix, one output, or a block. Blocks at the edges may be short.
#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/checkpoint/formats/minifloats.h"

namespace weft::formats {
namespace {

const TensorTypes kScaleTypes = {"F16", "BF16", "F32", "F8_E8M0", "U8"};

// With short blocks at the edges, the grid alone does not give their size. Nothing, unless exactly
// one of the settings' sizes explains it.
std::optional<Block> FindBlock(const QuantizationConfig& config, const StoredLinear& layer,
                               int64_t rows, int64_t columns) {
  std::optional<Block> found;
  for (const Scheme& scheme : config.schemes) {
    const Block block = scheme.block.Within(layer.outputs, layer.inputs);
    if (scheme.format != WeightFormat::kFp8 || CeilDiv(layer.outputs, block.outputs) != rows ||
        CeilDiv(layer.inputs, block.inputs) != columns) {
      continue;
    }
    if (found && found != block) return std::nullopt;
    found = block;
  }
  return found;
}

}  // namespace

void FindFp8(const Module& module, StoredLinear& layer) {
  const char* const scales = module.Peek("weight_scale_inv") ? "weight_scale_inv" : "weight_scale";
  const int64_t rows = module.Extent(scales, 0);
  const int64_t columns = module.Extent(scales, 1);
  layer.bits = 8;
  layer.weights = module.Required("weight", {"F8_E4M3"}, {layer.outputs, layer.inputs});

  Block block = {.outputs = 1, .inputs = layer.inputs};
  if (const auto found = FindBlock(module.config(), layer, rows, columns)) {
    block = *found;
    layer.scales = module.Required(scales, kScaleTypes, {rows, columns});
  } else if (rows <= 1 && columns <= 1) {
    block.outputs = layer.outputs;
    layer.scales = module.Number(scales);
  } else if (rows == layer.outputs && columns <= 1) {
    layer.scales = module.Required(scales, kScaleTypes,
                                   columns == 0 ? TensorShape{rows} : TensorShape{rows, 1});
  } else {
    module.finder().Refuse(module.Peek(scales)->Error(absl::StrCat(
        "has ", rows, " x ", columns, " scales for ", layer.outputs, " x ", layer.inputs,
        " weights, which the settings' block size does not explain; correct it")));
  }
  if (module.finder().ok()) {
    const TensorShape& shape = layer.scales->shape;
    layer.zeros =
        module.Optional("weight_zero_point", {"F8_E4M3", "I8", "F16", "BF16", "F32"},
                        TensorShape(shape.begin() + (layer.stack > 0 ? 1 : 0), shape.end()));
  }
  layer.outputs_per_scale = block.outputs;
  layer.group_size = block.inputs;
  layer.groups = CeilDiv(layer.inputs, block.inputs);
}

absl::StatusOr<Matrix> ReadFp8(const StoredLinear& layer, const QuantizationConfig& /*config*/,
                               TensorReader& reader) {
  WEFT_ASSIGN_OR_RETURN(MinifloatMatrix matrix, ReadCodesAndScales(layer, Minifloat::kFp8, reader));
  if (layer.zeros != nullptr) {  // Some versions of compressed-tensors save them, unused.
    WEFT_ASSIGN_OR_RETURN(const std::vector<uint8_t> zeros, reader.ReadBytes(*layer.zeros));
    if (std::ranges::max(zeros) != 0) {
      return layer.zeros->Error("is not zero, but Weft reads FP8 only without zero points");
    }
  }
  // Each output gets its own copy, so that layers with different scales can be joined.
  const std::vector<float> grid = std::exchange(matrix.scales, {});
  const size_t groups = layer.groups;
  matrix.scales.resize(groups * layer.outputs);
  for (size_t output = 0; output < layer.outputs; ++output) {
    std::copy_n(&grid[output / layer.outputs_per_scale * groups], groups,
                &matrix.scales[output * groups]);
  }
  reader.AddToDigest(
      absl::StrCat(layer.scales->name, " ", layer.outputs_per_scale, " ", layer.group_size), {});
  return Matrix(std::move(matrix));
}

}  // namespace weft::formats
