#include "runtime/checkpoint/formats.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/log.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/huge_pages.h"
#include "runtime/checkpoint/packed_matrix.h"
#include "runtime/checkpoint/parallel.h"

namespace weft {
namespace {

// Rows or columns that are turned around at a time: few enough to stay in the cache.
constexpr size_t kBlock = 32;

template <typename T>
std::vector<T> Transposed(const std::vector<T>& from, size_t columns) {
  std::vector<T> to(from.size());
  Transpose<T>(from, columns, to.data(), from.size() / columns);
  return to;
}

// From [groups, words], where a row is one stream of bits, to [groups, outputs].
std::vector<uint8_t> UnpackZeros(const std::vector<uint32_t>& words, const StoredLinear& layer) {
  const size_t row_words = words.size() / layer.groups;
  std::vector<uint8_t> zeros(static_cast<size_t>(layer.groups) * layer.outputs);
  uint8_t* to = zeros.data();
  const int bits = layer.bits;
  for (const uint32_t* row = words.data(); row != words.data() + words.size(); row += row_words) {
    for (size_t bit = 0, end = static_cast<size_t>(layer.outputs) * bits; bit < end; bit += bits) {
      uint32_t field = row[bit / 32] >> bit % 32;
      if (bit % 32 + bits > 32) field |= row[bit / 32 + 1] << (32 - bit % 32);
      *to++ = field & ((1u << bits) - 1);
    }
  }
  return zeros;
}

bool AllEqual(const std::vector<uint8_t>& zeros, int value) {
  return std::ranges::all_of(zeros, [&](int zero) { return zero == value; });
}

// Before 6.1, GPTQModel subtracted a constant from 3-bit words that is not one in each field. These
// are the words that it left of symmetric zero points.
bool AreEarlySymmetricThreeBitZeros(const std::vector<uint32_t>& words) {
  constexpr std::array<uint32_t, 3> kPattern = {0x00000000, 0xB6DB6DB7, 0x49249249};
  for (size_t i = 0; i < words.size(); ++i) {
    if (words[i] != kPattern[i % kPattern.size()]) return false;
  }
  return words.size() >= kPattern.size();
}

absl::StatusOr<std::vector<uint8_t>> TrueGptqZeros(std::vector<uint32_t> words,
                                                   const StoredLinear& layer,
                                                   const QuantizationConfig& config) {
  const int middle = 1 << (layer.bits - 1);
  const uint32_t mask = (1u << layer.bits) - 1;
  const bool less_one = config.zeros != GptqZeros::kPlain;
  if (layer.bits == 3 && less_one && AreEarlySymmetricThreeBitZeros(words)) {
    return std::vector<uint8_t>(static_cast<size_t>(layer.groups) * layer.outputs, middle);
  }
  const bool in_words = config.zeros == GptqZeros::kLessOneInWords && layer.bits != 3;
  if (in_words) {
    for (uint32_t& word : words) word += 0xFFFFFFFFu / mask;  // One in each field.
  }
  std::vector<uint8_t> zeros = UnpackZeros(words, layer);
  if (less_one && !in_words) {
    for (uint8_t& zero : zeros) zero = (zero + 1) & mask;
  }
  if (AllEqual(zeros, less_one ? middle + 1 : middle - 1)) {
    const char* truth = less_one ? "gptq_v2" : "gptq";
    return layer.zeros->Error(
        absl::StrCat("holds zero points in the format ", truth,
                     ", but is labelled otherwise; set format and checkpoint_format to ", truth,
                     " in the quantization settings"));
  }
  if (layer.bits == 3 && config.zeros == GptqZeros::kLessOneInWords &&
      config.gptqmodel_version < 602 && !AllEqual(zeros, middle)) {
    return layer.zeros->Error(
        "holds asymmetric 3-bit zero points from a GPTQModel before 6.2, "
        "whose packing changed; save the model in the format gptq_v2");
  }
  if (config.all_symmetric && !AllEqual(zeros, middle)) {
    return layer.zeros->Error(
        "holds zero points that are not symmetric, but the settings say sym: true; download it "
        "again, or correct sym if that is what is wrong");
  }
  if (config.zeros == GptqZeros::kLessOne && std::ranges::count(zeros, 0) > 0) {
    static std::once_flag warned;
    std::call_once(warned, LogWarning,
                   layer.zeros->file->path() +
                       ": some zero points are 0, which AutoGPTQ stores by spoiling their "
                       "neighbours; if it wrote this file, a few weights are wrong");
  }
  return zeros;
}

absl::Status ReadGptq(const StoredLinear& layer, const QuantizationConfig& config,
                      TensorReader& reader, PackedMatrix& packed) {
  WEFT_ASSIGN_OR_RETURN(std::vector<uint32_t> zeros, reader.ReadWords(*layer.zeros));
  WEFT_ASSIGN_OR_RETURN(packed.zeros, TrueGptqZeros(std::move(zeros), layer, config));
  WEFT_ASSIGN_OR_RETURN(packed.codes, reader.ReadWords(*layer.weights));
  return absl::OkStatus();
}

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

absl::Status ReadAwq(const StoredLinear& layer, TensorReader& reader, PackedMatrix& packed) {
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

// Its tensors are the transposes of gptq_v2's, and a symmetric layer has no zero points.
absl::Status ReadCompressedTensors(const StoredLinear& layer, TensorReader& reader,
                                   PackedMatrix& packed) {
  packed.scales = Transposed(packed.scales, layer.groups);
  if (layer.zeros == nullptr) {
    packed.zeros.assign(packed.scales.size(), 1 << (layer.bits - 1));
  } else {
    WEFT_ASSIGN_OR_RETURN(const std::vector<uint32_t> zeros, reader.ReadWords(*layer.zeros));
    packed.zeros = UnpackZeros(Transposed(zeros, layer.groups), layer);
  }
  const size_t row_words = layer.weights->shape[1];
  packed.codes = ZerosOnHugePages<uint32_t>(row_words * layer.outputs);
  return ForEachPiece(reader.threads(), layer.outputs, kBlock, [&](size_t first, size_t count) {
    std::vector<uint32_t> rows(count * row_words);
    WEFT_RETURN_IF_ERROR(reader.ReadPart(*layer.weights, first * row_words * sizeof(uint32_t),
                                         std::as_writable_bytes(std::span(rows))));
    Transpose<uint32_t>(rows, row_words, &packed.codes[first], layer.outputs);
    return absl::OkStatus();
  });
}

absl::StatusOr<std::vector<uint32_t>> ReadGroups(const StoredLinear& layer, TensorReader& reader) {
  std::vector<uint32_t> groups(layer.inputs);
  if (layer.group_of_input == nullptr) {
    for (int input = 0; input < layer.inputs; ++input) groups[input] = input / layer.group_size;
    return groups;
  }
  WEFT_ASSIGN_OR_RETURN(groups, reader.ReadWords(*layer.group_of_input));
  if (!AreEvenGroups(groups, layer.groups)) {
    return layer.group_of_input->Error(absl::StrCat("does not share the inputs evenly among the ",
                                                    layer.groups, " groups; it is damaged"));
  }
  return groups;
}

}  // namespace

absl::StatusOr<QuantizedMatrix> ReadQuantizedMatrix(const StoredLinear& layer,
                                                    const QuantizationConfig& config,
                                                    TensorReader& reader) {
  PackedMatrix packed{.outputs = layer.outputs, .bits = layer.bits};
  WEFT_ASSIGN_OR_RETURN(packed.group_of_input, ReadGroups(layer, reader));
  WEFT_ASSIGN_OR_RETURN(packed.scales, reader.ReadFloats(*layer.scales));
  if (layer.format == WeightFormat::kGptq) {
    WEFT_RETURN_IF_ERROR(ReadGptq(layer, config, reader, packed));
  } else if (layer.format == WeightFormat::kAwq) {
    WEFT_RETURN_IF_ERROR(ReadAwq(layer, reader, packed));
  } else {
    WEFT_RETURN_IF_ERROR(ReadCompressedTensors(layer, reader, packed));
  }
  // The settings help to say what the bytes mean.
  reader.AddToDigest(absl::StrCat(layer.weights->name, " ", static_cast<int>(layer.format), " ",
                                  static_cast<int>(config.zeros)),
                     std::as_bytes(std::span(packed.group_of_input)));
  return Arrange(std::move(packed), reader.threads());
}

}  // namespace weft
