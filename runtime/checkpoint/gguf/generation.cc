// The part of config.h that is about generation.
#include <algorithm>
#include <array>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/gguf/config.h"

namespace weft::gguf {
namespace {

// A file has room for just three ids, and often leaves out the one that ends a chat's turn.
constexpr std::array kEndings = {"</s>",
                                 "<end_of_turn>",
                                 "<eos>",
                                 "<turn|>",
                                 "<|call|>",
                                 "<|end_of_text|>",
                                 "<|endoftext|>",
                                 "<|end|>",
                                 "<|eom_id|>",
                                 "<|eot_id|>",
                                 "<|im_end|>",
                                 "<|return|>",
                                 "<|tool_response>"};

std::vector<int> FindEndings(const JsonField& metadata) {
  constexpr int kControl = 3;
  constexpr int kUserDefined = 4;
  const JsonField tokens = metadata["tokenizer.ggml.tokens"];
  const JsonField types = metadata["tokenizer.ggml.token_type"];
  std::map<std::string, int> found;
  for (size_t id = 0; id < std::min(tokens.size(), types.size()); ++id) {
    const int type = types.item(id).Or(0);
    const auto text = tokens.item(id).Or<std::string>("");
    // The converter fails to mark some of the others, but this one may well be ordinary text.
    if (text == "</s>" && type != kControl && type != kUserDefined) continue;
    if (std::ranges::count(kEndings, text) > 0) found[text] = static_cast<int>(id);
  }
  // In gpt-oss it ends a message, after which the reply goes on.
  if (found.contains("<|return|>")) found.erase("<|end|>");
  // Gemma 3 has it as an HTML tag.
  if (found.contains("<eos>")) found.erase("</s>");

  std::vector<int> ids;
  ids.reserve(found.size());
  for (const auto& [text, id] : found) ids.push_back(id);
  for (const char* name : {"eos", "eot", "eom"}) {
    const auto id = metadata[absl::StrCat("tokenizer.ggml.", name, "_token_id")].Or<int64_t>(-1);
    if (id >= 0 && std::cmp_less(id, tokens.size())) ids.push_back(static_cast<int>(id));
  }
  return ids;
}

}  // namespace

absl::StatusOr<JsonField> ReadGenerationConfig(const Files& files) {
  std::string text =
      absl::StrCat(R"({"eos_token_id": [)", absl::StrJoin(FindEndings(files.metadata), ","), "]");
  for (const auto& [key, name] : {std::pair("temp", "temperature"),
                                  {"top_k", "top_k"},
                                  {"top_p", "top_p"},
                                  {"min_p", "min_p"},
                                  {"penalty_repeat", "repetition_penalty"}}) {
    const JsonField value = files.metadata[absl::StrCat("general.sampling.", key)];
    if (value.Number(-1, 1e9)) absl::StrAppend(&text, ", \"", name, "\": ", value.ToText());
  }
  if (files.metadata["general.sampling.temp"].is_set()) text += R"(, "do_sample": true)";
  WEFT_RETURN_IF_ERROR(files.metadata.status());
  return JsonField::ParseFile(text + "}", files.source() + ", as a generation_config.json");
}

}  // namespace weft::gguf
