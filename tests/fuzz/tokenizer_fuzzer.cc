// The input is a tokenizer.json, a tekken.json or a tokenizer.model, and may end with a line that
// is taken as tokenizer_config.json. A tokenizer that loads is given the end of the input to
// encode.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/check.h"
#include "runtime/base/utf8.h"
#include "runtime/text/tokenizer.h"
#include "tests/runtime/checkpoint/scratch_folder.h"

namespace weft {
namespace {

void Fuzz(const std::string& input) {
  const ScratchFolder folder;
  const size_t config = input.rfind("\n{\"");
  const char* json = input.starts_with(R"({"config")") ? "tekken.json" : "tokenizer.json";
  folder.Write(input.starts_with('{') ? json : "tokenizer.model", input.substr(0, config));
  if (config != std::string::npos) folder.Write("tokenizer_config.json", input.substr(config));
  const auto tokenizer = Tokenizer::Load(folder.path());
  if (!tokenizer.ok()) return;

  std::string text = " the <s>loom's 12\u0301 <left> <word>😀\t\n";
  Utf8Assembler().Append(input.substr(input.size() - std::min<size_t>(input.size(), 200)), text);
  const absl::StatusOr<std::vector<int32_t>> ids = (*tokenizer)->Encode(text, true);
  if (!ids.ok()) return;
  for (const int32_t id : *ids) WEFT_CHECK(id >= 0 && id < (*tokenizer)->size());
  WEFT_CHECK(!FindInvalidUtf8((*tokenizer)->Decode(*ids, false)));

  // Cutting the text into runs of either trust must be safe wherever a character ends.
  const std::string_view start = Utf8Prefix(text, input.size() % text.size());
  MarkedText marked(start, Trust::kTrusted);
  marked.Append(std::string_view(text).substr(start.size()), Trust::kUntrusted);
  (*tokenizer)->EncodeMarked(marked, {}).IgnoreError();
}

}  // namespace
}  // namespace weft

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  weft::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
