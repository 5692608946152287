#include "runtime/checkpoint/gguf/types.h"

#include <iterator>

#include "absl/strings/str_cat.h"

namespace weft::gguf {
namespace {

// By id. The empty ones were withdrawn.
constexpr std::string_view kTypeNames[] = {
    "F32",     "F16",   "Q4_0",   "Q4_1",  "",         "",         "Q5_0",     "Q5_1",    "Q8_0",
    "Q8_1",    "Q2_K",  "Q3_K",   "Q4_K",  "Q5_K",     "Q6_K",     "Q8_K",     "IQ2_XXS", "IQ2_XS",
    "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S", "IQ2_S",    "IQ4_XS",   "I8",       "I16",     "I32",
    "I64",     "F64",   "IQ1_M",  "BF16",  "Q4_0_4_4", "Q4_0_4_8", "Q4_0_8_8", "TQ1_0",   "TQ2_0",
    "",        "",      "",       "MXFP4", "NVFP4",    "Q1_0",     "Q2_0",     "F8_E4M3"};

}  // namespace

TensorType TypeWithId(uint32_t id) {
  const std::string name(id < std::size(kTypeNames) ? kTypeNames[id] : "");
  if (name.empty()) return {absl::StrCat("number ", id)};
  if (name == "F32") return {name, 1, 4};
  if (name == "F16" || name == "BF16") return {name, 1, 2};
  if (name == kMxFp4) return {name, 32, 17};
  const std::optional<BlockType> type = BlockTypeNamed(name);
  if (!type) return {name};
  return {name, FormatOf(*type).weights, FormatOf(*type).bytes};
}

std::optional<BlockType> BlockTypeNamed(std::string_view name) {
  for (int index = 0; index < kBlockTypes; ++index) {
    if (name == kBlockFormats[index].name) return static_cast<BlockType>(index);
  }
  return std::nullopt;
}

}  // namespace weft::gguf
