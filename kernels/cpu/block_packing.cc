// The part of packing.h that is about GGUF's blocks.
#include <cstring>

#include "kernels/block_fields.h"
#include "kernels/check.h"
#include "kernels/cpu/code_parts.h"
#include "kernels/cpu/packing.h"

namespace weft::cpu {
namespace {

constexpr size_t kBlockVectors = 2 * kBlockInputs / 4;

// Where the parts of a group lie, in bytes from its start.
struct GroupPlaces {
  GroupPlaces(const BlockFormat& format, size_t columns)
      : scale_factor_count(format.has_factors ? format.weights / format.run : 0),
        offset_factor_count(format.has_factors && format.has_offsets ? 8 : 0),
        offsets(sizeof(uint16_t) * columns),
        scale_factors(offsets * (format.has_offsets ? 2 : 1)),
        offset_factors(scale_factors + scale_factor_count * columns),
        codes(offset_factors + offset_factor_count * columns),
        block_bytes(columns * kBlockInputs * format.bits / 8),
        end(codes + format.weights / kBlockInputs * block_bytes) {}

  size_t scale_factor_count;
  size_t offset_factor_count;
  size_t offsets;
  size_t scale_factors;
  size_t offset_factors;
  size_t codes;
  size_t block_bytes;
  size_t end;
};

// Calls visit(first of 4 inputs, the part of their codes, the offset of its 4 bytes) for all of a
// column's codes in one block.
template <int kBits, typename Visit>
void ForEachPart(size_t column, size_t lanes, Visit visit) {
  const auto in_half = [&](int half) {
#pragma GCC unroll 8
    for (int index = half; index < kBlockVectors; index += 2) {
#pragma GCC unroll 3
      for (int number = 0; number < kMostCodeParts; ++number) {
        const CodePart part = PartOfCodes(kBits, index, number);
        if (part.bits > 0) visit(index / 2 * 4, part, (part.vector * lanes + column) * 4);
      }
    }
  };
  // Each call has its parts as constants.
  if (column < lanes) return in_half(0);
  column -= lanes;
  in_half(1);
}

// Of each of a word's four bytes, takes `bits` bits from `from` on, and puts them at `to`.
uint32_t MoveBits(const void* word, int from, int bits, int to) {
  uint32_t four;
  std::memcpy(&four, word, sizeof four);
  return (four >> from & ((1u << bits) - 1) * 0x01010101u) << to;
}

void AddBits(uint32_t bits, void* word) {
  bits |= MoveBits(word, 0, 8, 0);
  std::memcpy(word, &bits, sizeof bits);
}

template <int kBits>
void PackCodes(const uint8_t* codes, size_t column, size_t lanes, std::byte* block) {
  ForEachPart<kBits>(column, lanes, [&](int input, CodePart part, size_t offset) {
    AddBits(MoveBits(codes + input, part.to, part.bits, part.at), block + offset);
  });
}

template <int kBits>
void UnpackCodes(const std::byte* block, size_t column, size_t lanes, uint8_t* codes) {
  ForEachPart<kBits>(column, lanes, [&](int input, CodePart part, size_t offset) {
    AddBits(MoveBits(block + offset, part.at, part.bits, part.to), codes + input);
  });
}

// By bits, from 4 on.
constexpr decltype(&PackCodes<4>) kPackers[] = {PackCodes<4>, PackCodes<5>, PackCodes<6>, nullptr,
                                                PackCodes<8>};
constexpr decltype(&UnpackCodes<4>) kUnpackers[] = {UnpackCodes<4>, UnpackCodes<5>, UnpackCodes<6>,
                                                    nullptr, UnpackCodes<8>};

}  // namespace

Panels LayOutBlocks(BlockType type, int inputs, int columns) {
  const BlockFormat& format = FormatOf(type);
  WEFT_CHECK(inputs % format.weights == 0);
  return {.panel_bytes = inputs / format.weights * GroupPlaces(format, columns).end,
          .encoding = Encoding::kBlocks,
          .columns = columns,
          .depth = inputs,
          .blocks = inputs / kBlockInputs,
          .bits = format.bits,
          .dtype = DType::kF16,
          .group_size = format.weights,
          .block_type = type,
          .centre = kBlockCentres[static_cast<int>(type)],
          .run_inputs = format.run};
}

Panels LayOut(const BlockMatrix& matrix, int columns) {
  WEFT_CHECK(matrix.blocks.size() == matrix.row_bytes() * matrix.outputs);
  return LayOutBlocks(matrix.type, matrix.inputs, columns);
}

void Pack(const BlockMatrix& matrix, const Panels& layout, std::span<const int> outputs,
          std::byte* panel) {
  const BlockFormat& format = FormatOf(matrix.type);
  const size_t columns = layout.columns;
  const size_t row_bytes = matrix.row_bytes();
  const GroupPlaces places(format, columns);
  BlockFields fields;
  for (size_t at = 0; at < row_bytes; at += format.bytes, panel += places.end) {
    for (size_t column = 0; column < columns; ++column) {
      if (outputs[column] == kNone) continue;
      ReadBlock(matrix.type, &matrix.blocks[outputs[column] * row_bytes + at], fields);
      std::memcpy(panel + 2 * column, &fields.scale, 2);
      if (format.has_offsets) std::memcpy(panel + places.offsets + 2 * column, &fields.offset, 2);
      for (size_t i = 0; i < places.scale_factor_count; ++i) {
        panel[places.scale_factors + i * columns + column] = std::byte(fields.scale_factors[i]);
      }
      for (size_t i = 0; i < places.offset_factor_count; ++i) {
        panel[places.offset_factors + i * columns + column] = std::byte(fields.offset_factors[i]);
      }
      for (size_t block = 0; block < format.weights / kBlockInputs; ++block) {
        kPackers[format.bits - 4](fields.codes + block * kBlockInputs, column, columns / 2,
                                  panel + places.codes + block * places.block_bytes);
      }
    }
  }
}

void UnpackBlocks(const Panels& layout, const std::byte* panel, size_t column, float* out) {
  const BlockFormat& format = FormatOf(layout.block_type);
  const size_t columns = layout.columns;
  const GroupPlaces places(format, columns);
  for (int first = 0; first < layout.depth; first += format.weights, panel += places.end) {
    BlockFields fields{.scale_factors = {1}, .offset_factors = {1}};
    std::memcpy(&fields.scale, panel + 2 * column, 2);
    if (format.has_offsets) std::memcpy(&fields.offset, panel + places.offsets + 2 * column, 2);
    for (size_t i = 0; i < places.scale_factor_count; ++i) {
      std::memcpy(&fields.scale_factors[i], panel + places.scale_factors + i * columns + column, 1);
    }
    for (size_t i = 0; i < places.offset_factor_count; ++i) {
      std::memcpy(&fields.offset_factors[i], panel + places.offset_factors + i * columns + column,
                  1);
    }
    for (size_t block = 0; block < format.weights / kBlockInputs; ++block) {
      kUnpackers[format.bits - 4](panel + places.codes + block * places.block_bytes, column,
                                  columns / 2, fields.codes + block * kBlockInputs);
    }
    for (int k = 0; k < format.weights; ++k) *out++ = fields.Weight(format, k);
  }
}

}  // namespace weft::cpu
