#include "runtime/checkpoint/formats/integers.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"

namespace weft::formats {
namespace {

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

int WidthOf(int values, int64_t words, std::initializer_list<int> widths, int otherwise) {
  const int* width =
      std::ranges::find_if(widths, [&](int bits) { return WordsFor(values, bits) == words; });
  return WordsFor(values, otherwise) == words || width == widths.end() ? otherwise : *width;
}

int CountGroups(const Module& module, std::string_view scales, size_t axis, int inputs) {
  return static_cast<int>(std::clamp<int64_t>(module.Extent(scales, axis), 1, inputs));
}

// With a short last group, the number of groups alone does not give their size.
void FindGroupSize(const Module& module, StoredLinear& layer) {
  if (!module.finder().ok()) return;
  const QuantizationConfig& config = module.config();
  std::set<int> sizes = config.group_sizes;
  sizes.insert(config.module_group_sizes.begin(), config.module_group_sizes.end());
  std::vector<int> fitting;
  for (const int size : sizes) {
    if (CeilDiv(layer.inputs, size) == layer.groups) fitting.push_back(size);
  }
  if (layer.groups == 1) fitting = {layer.inputs};
  if (fitting.size() == 1) layer.group_size = fitting[0];
  if (layer.group_of_input != nullptr || layer.groups == 1) return;
  if (config.act_order) {
    module.finder().Refuse(
        layer.weights->Error("is in activation order, the settings say, but has no "
                             "g_idx; correct the settings or download it again"));
  } else if (layer.group_size == 0) {
    module.finder().Refuse(layer.scales->Error(
        absl::StrCat("has ", layer.groups, " groups for ", layer.inputs,
                     " inputs, which the settings' group_size does not explain; correct it")));
  }
}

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

absl::StatusOr<PackedMatrix> ReadGroupsAndScales(const StoredLinear& layer,
                                                 const QuantizationConfig& config,
                                                 TensorReader& reader) {
  PackedMatrix packed{.outputs = layer.outputs, .bits = layer.bits};
  WEFT_ASSIGN_OR_RETURN(packed.group_of_input, ReadGroups(layer, reader));
  WEFT_ASSIGN_OR_RETURN(packed.scales, reader.ReadFloats(*layer.scales));
  // The settings help to say what the bytes mean.
  reader.AddToDigest(absl::StrCat(layer.weights->name, " ", static_cast<int>(layer.format), " ",
                                  static_cast<int>(config.zeros)),
                     std::as_bytes(std::span(packed.group_of_input)));
  return packed;
}

}  // namespace weft::formats
