// Codes are packed along the inputs, and zero points along the outputs.
#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/log.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/formats/integers.h"

namespace weft::formats {
namespace {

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

}  // namespace

void FindGptq(const Module& module, StoredLinear& layer) {
  layer.bits =
      WidthOf(layer.inputs, module.Extent("qweight", 0), {2, 3, 4, 8}, module.config().bits);
  layer.groups = CountGroups(module, "scales", 0, layer.inputs);
  layer.weights =
      module.Required("qweight", kWords, {WordsFor(layer.inputs, layer.bits), layer.outputs});
  layer.zeros =
      module.Required("qzeros", kWords, {layer.groups, WordsFor(layer.outputs, layer.bits)});
  layer.scales = module.Required("scales", kFloatTypes, {layer.groups, layer.outputs});
  layer.group_of_input = module.Optional("g_idx", kWords, {layer.inputs});
  FindGroupSize(module, layer);
}

absl::StatusOr<Matrix> ReadGptq(const StoredLinear& layer, const QuantizationConfig& config,
                                TensorReader& reader) {
  WEFT_ASSIGN_OR_RETURN(PackedMatrix packed, ReadGroupsAndScales(layer, config, reader));
  WEFT_ASSIGN_OR_RETURN(std::vector<uint32_t> zeros, reader.ReadWords(*layer.zeros));
  WEFT_ASSIGN_OR_RETURN(packed.zeros, TrueGptqZeros(std::move(zeros), layer, config));
  WEFT_ASSIGN_OR_RETURN(packed.codes, reader.ReadWords(*layer.weights));
  return Arrange(std::move(packed), reader.threads());
}

}  // namespace weft::formats
