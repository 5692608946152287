// `weight` is [outputs, inputs], in blocks that say by their type how they are to be read.
#include <algorithm>

#include "kernels/block_fields.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/formats/formats.h"
#include "runtime/checkpoint/gguf/types.h"
#include "runtime/checkpoint/huge_pages.h"

namespace weft::formats {
namespace {

// A block is an exponent and then 16 bytes, of which byte j has codes j and j + 16.
absl::StatusOr<Matrix> FromMxFp4Blocks(const StoredLinear& layer,
                                       const std::vector<uint8_t>& blocks) {
  constexpr size_t kCodeBytes = 16;
  const size_t count = blocks.size() / (1 + kCodeBytes);
  MinifloatMatrix matrix{layer.inputs,
                         layer.outputs,
                         Minifloat::kMxFp4,
                         2 * kCodeBytes,
                         ZerosOnHugePages<uint8_t>(count * kCodeBytes),
                         std::vector<float>(count)};
  for (size_t i = 0; i < count; ++i) {
    const uint8_t* block = &blocks[i * (1 + kCodeBytes)];
    if (*block > kLargestScaleExponent) return NotFinite(*layer.weights);
    matrix.scales[i] = ScaleWithExponent(*block++);
    uint8_t* codes = &matrix.codes[i * kCodeBytes];
    for (size_t j = 0; j < kCodeBytes / 2; ++j) {
      codes[j] = (block[2 * j] & 0x0F) | block[2 * j + 1] << 4;
      codes[kCodeBytes / 2 + j] = block[2 * j] >> 4 | (block[2 * j + 1] & 0xF0);
    }
  }
  return Matrix(std::move(matrix));
}

bool HasFiniteScales(const BlockMatrix& matrix) {
  BlockFields fields;
  for (size_t at = 0; at < matrix.blocks.size(); at += FormatOf(matrix.type).bytes) {
    ReadBlockHalves(matrix.type, &matrix.blocks[at], fields);
    if (std::max(fields.scale & 0x7FFF, fields.offset & 0x7FFF) >= 0x7C00) return false;
  }
  return true;
}

}  // namespace

void FindGgufBlocks(const Module& module, StoredLinear& layer) {
  const std::string_view type = module.TypeOf("weight");
  const std::optional<BlockType> blocks = gguf::BlockTypeNamed(type);
  layer.weights = module.Required("weight", {type}, {layer.outputs, layer.inputs});
  layer.bits = blocks ? FormatOf(*blocks).bits : 4;
  layer.group_size = blocks ? FormatOf(*blocks).weights : BlockFormat::kLeastWeights;
  layer.groups = layer.inputs / layer.group_size;
}

absl::StatusOr<Matrix> ReadGgufBlocks(const StoredLinear& layer,
                                      const QuantizationConfig& /*config*/, TensorReader& reader) {
  WEFT_ASSIGN_OR_RETURN(std::vector<uint8_t> blocks, reader.ReadBytes(*layer.weights));
  const std::optional<BlockType> type = gguf::BlockTypeNamed(layer.weights->type);
  if (!type) return FromMxFp4Blocks(layer, blocks);
  BlockMatrix matrix{layer.inputs, layer.outputs, *type, std::move(blocks)};
  if (!HasFiniteScales(matrix)) return NotFinite(*layer.weights);
  return Matrix(std::move(matrix));
}

}  // namespace weft::formats
