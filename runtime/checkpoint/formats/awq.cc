#include <array>
#include <utility>

#include "runtime/checkpoint/formats/integers.h"
#include "runtime/checkpoint/formats/transposed.h"
#include "runtime/checkpoint/huge_pages.h"

namespace weft::formats {
namespace {

// AWQ packs along the outputs: the nibbles of a word, lowest first, are these of its eight columns.
constexpr std::array<size_t, 8> kAwqColumns = {0, 2, 4, 6, 1, 3, 5, 7};

// Transposes 8 x 8 nibbles by exchanging ever smaller off-diagonal blocks.
void TransposeNibbles(std::array<uint32_t, 8>& rows) {
  const auto exchange = [&rows](int size, uint32_t low_columns) {
    for (int row = 0; row < 8; ++row) {
      if ((row & size) != 0) continue;
      const uint32_t difference = (rows[row] >> 4 * size ^ rows[row + size]) & low_columns;
      rows[row] ^= difference << 4 * size;
      rows[row + size] ^= difference;
    }
  };
  exchange(4, 0x0000FFFF);
  exchange(2, 0x00FF00FF);
  exchange(1, 0x0F0F0F0F);
}

absl::Status ReadCodesAndZeros(const StoredLinear& layer, TensorReader& reader,
                               PackedMatrix& packed) {
  if (layer.inputs % 8 != 0 || layer.outputs % 8 != 0) {
    return layer.weights->Error("is AWQ, whose inputs and outputs must be multiples of 8");
  }
  WEFT_ASSIGN_OR_RETURN(const std::vector<uint32_t> zeros, reader.ReadWords(*layer.zeros));
  packed.zeros.resize(zeros.size() * 8);
  for (size_t word = 0; word < zeros.size(); ++word) {
    for (int i = 0; i < 8; ++i) packed.zeros[word * 8 + kAwqColumns[i]] = zeros[word] >> 4 * i & 15;
  }
  const size_t row_words = layer.outputs / 8;
  packed.codes = ZerosOnHugePages<uint32_t>(layer.inputs * row_words);
  return ForEachPiece(reader.threads(), layer.inputs, kBlock, [&](size_t first, size_t count) {
    std::vector<uint32_t> rows(count * row_words);
    WEFT_RETURN_IF_ERROR(reader.ReadPart(*layer.weights, first * row_words * sizeof(uint32_t),
                                         std::as_writable_bytes(std::span(rows))));
    for (size_t row = 0; row < count; row += 8) {
      uint32_t* to = &packed.codes[(first + row) * row_words];
      for (size_t word = 0; word < row_words; ++word) {
        std::array<uint32_t, 8> tile;
        for (size_t i = 0; i < 8; ++i) tile[i] = rows[(row + i) * row_words + word];
        TransposeNibbles(tile);
        for (size_t i = 0; i < 8; ++i) to[word * 8 + kAwqColumns[i]] = tile[i];
      }
    }
    return absl::OkStatus();
  });
}

}  // namespace

void FindAwq(const Module& module, StoredLinear& layer) {
  layer.bits = 4;
  layer.groups = CountGroups(module, "scales", 0, layer.inputs);
  const int64_t words = WordsFor(layer.outputs, layer.bits);
  layer.weights = module.Required("qweight", kWords, {layer.inputs, words});
  layer.zeros = module.Required("qzeros", kWords, {layer.groups, words});
  layer.scales = module.Required("scales", kFloatTypes, {layer.groups, layer.outputs});
  FindGroupSize(module, layer);
}

absl::StatusOr<Matrix> ReadAwq(const StoredLinear& layer, const QuantizationConfig& config,
                               TensorReader& reader) {
  WEFT_ASSIGN_OR_RETURN(PackedMatrix packed, ReadGroupsAndScales(layer, config, reader));
  WEFT_RETURN_IF_ERROR(ReadCodesAndZeros(layer, reader, packed));
  return Arrange(std::move(packed), reader.threads());
}

}  // namespace weft::formats
