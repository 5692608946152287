#include "runtime/text/tokenizer_config.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/strings/numbers.h"
#include "runtime/base/files.h"
#include "runtime/base/status.h"
#include "runtime/text/bpe/json_reading.h"

namespace weft {
namespace {

using bpe::AddedToken;
using bpe::BadFile;
using bpe::Find;
using bpe::Json;

constexpr std::array kStandardNames = {"bos_token", "eos_token", "unk_token", "sep_token",
                                       "pad_token", "cls_token", "mask_token"};

std::string Text(const Json& object, const char* key) {
  const Json* value = Find(object, key);
  return value != nullptr && value->is_string() ? value->get<std::string>() : "";
}

std::optional<bool> OptionalFlag(const Json& object, const char* key) {
  if (Find(object, key) == nullptr) return std::nullopt;
  return bpe::Flag(object, key, false);
}

bool IsByteLevel(const std::filesystem::path& folder) {
  const absl::StatusOr<std::string> text = ReadFile(folder / "tokenizer.json");
  return text.ok() && text->find("\"ByteLevel\"") != std::string::npos;
}

// AutoTokenizer trusts the declared class, except where checkpoints are known to declare it
// wrongly.
TokenizerClass ChooseClass(const std::filesystem::path& folder, const Json& config,
                           const Json& model_config) {
  const std::string model_type = Text(model_config, "model_type");
  if (model_type == "qwen2") return TokenizerClass::kQwen2;
  if (model_type == "mistral") return TokenizerClass::kGeneric;
  std::string declared = Text(config, "tokenizer_class");
  if (declared.empty()) declared = Text(model_config, "tokenizer_class");
  if (declared.ends_with("Fast")) declared.resize(declared.size() - 4);
  if (declared.empty()) {
    if (model_type == "gptj" || model_type == "gpt2") return TokenizerClass::kGpt2;
    if (model_type == "qwen3") return TokenizerClass::kQwen2;
  }
  if (declared == "GPT2Tokenizer") return TokenizerClass::kGpt2;
  if (declared == "Qwen2Tokenizer") return TokenizerClass::kQwen2;
  if (declared == "CodeLlamaTokenizer") return TokenizerClass::kLlama;
  if (declared == "LlamaTokenizer" && !IsByteLevel(folder)) return TokenizerClass::kLlama;
  return TokenizerClass::kGeneric;
}

Json DefaultTokens(const std::filesystem::path& folder, TokenizerClass tokenizer_class) {
  Json tokens = Json::object();
  std::error_code ignored;
  if (tokenizer_class == TokenizerClass::kGpt2) {
    tokens["unk_token"] = tokens["bos_token"] = tokens["eos_token"] = "<|endoftext|>";
  } else if (tokenizer_class == TokenizerClass::kQwen2) {
    tokens["unk_token"] = tokens["pad_token"] = tokens["eos_token"] = "<|endoftext|>";
  } else if (tokenizer_class == TokenizerClass::kLlama ||
             !std::filesystem::exists(folder / "tokenizer.json", ignored)) {
    tokens["unk_token"] = "<unk>";
    tokens["bos_token"] = "<s>";
    tokens["eos_token"] = "</s>";
  }
  return tokens;
}

AddedToken SpecialToken(const Json& json) {
  if (json.is_string()) return {.content = json.get<std::string>(), .special = true};
  return bpe::ReadAddedToken(json, /*special=*/true);
}

// Lays the special tokens of one file over those read before. A null removes one.
void ReadSpecialTokens(const Json& file, TokenizerConfig& config) {
  const auto set = [&](const std::string& name, const Json& token) {
    std::erase_if(config.named_tokens, [&](const auto& named) { return named.name == name; });
    if (token.is_string() || token.is_object()) {
      config.named_tokens.push_back({name, SpecialToken(token)});
    }
  };
  for (const auto& [key, value] : file.items()) {
    const bool is_extra = key == "extra_special_tokens" || key == "additional_special_tokens";
    if (key.ends_with("_token")) {
      set(key, value);
    } else if (is_extra && value.is_object()) {
      for (const auto& [name, token] : value.items()) set(name, token);
    } else if (is_extra && value.is_array()) {
      if (config.extra_special_tokens && !config.extra_special_tokens->empty()) continue;
      config.extra_special_tokens.emplace();
      for (const Json& token : value) config.extra_special_tokens->push_back(SpecialToken(token));
    }
  }
  std::ranges::stable_sort(config.named_tokens, {}, [](const TokenizerConfig::NamedToken& named) {
    return std::ranges::find(kStandardNames, named.name) - kStandardNames.begin();
  });
}

void ReadSettings(const Json& file, TokenizerConfig& config) {
  if (bpe::Flag(file, "split_special_tokens", false)) {
    throw BadFile("split_special_tokens is not supported; set it to false");
  }
  config.add_prefix_space = OptionalFlag(file, "add_prefix_space");
  config.legacy = OptionalFlag(file, "legacy");
  config.add_bos_token = bpe::Flag(file, "add_bos_token", false);
  config.add_eos_token = bpe::Flag(file, "add_eos_token", false);
  ReadSpecialTokens(file, config);

  if (const Json* tokens = Find(file, "added_tokens_decoder")) {
    config.lists_all_added_tokens = true;
    for (const auto& [key, token] : tokens->items()) {
      int64_t id = 0;
      if (!absl::SimpleAtoi(key, &id)) throw BadFile("\"" + key + "\" is not a token id");
      config.added_tokens[id] = bpe::ReadAddedToken(token, /*special=*/false);
    }
  }

  const Json* templates = Find(file, "chat_template");
  if (templates == nullptr) return;
  if (templates->is_string()) {
    config.chat_templates["default"] = templates->get<std::string>();
  } else if (templates->is_array()) {
    for (const Json& entry : *templates) {
      config.chat_templates[Text(entry, "name")] = Text(entry, "template");
    }
  }
}

void ReadOldAddedTokens(const Json& file, TokenizerConfig& config) {
  std::vector<AddedToken> specials =
      config.extra_special_tokens.value_or(std::vector<AddedToken>());
  for (const auto& named : config.named_tokens) specials.push_back(named.token);
  for (const auto& [content, id] : file.items()) {
    const bool special = std::ranges::count(specials, content, &AddedToken::content) > 0;
    config.added_tokens[bpe::ReadId(id)] = {
        .content = content, .normalized = !special, .special = special};
  }
}

}  // namespace

absl::StatusOr<TokenizerConfig> TokenizerConfig::Read(const std::filesystem::path& folder) {
  TokenizerConfig config;
  const auto read = [&](const char* name, const auto& take) -> absl::Status {
    WEFT_ASSIGN_OR_RETURN(const Json file, ReadOptionalJsonObject(folder / name));
    return bpe::Guarded((folder / name).string(), [&] { take(file, config); });
  };
  WEFT_ASSIGN_OR_RETURN(const Json model_config, ReadOptionalJsonObject(folder / "config.json"));
  WEFT_RETURN_IF_ERROR(read("tokenizer_config.json", [&](const Json& file, TokenizerConfig& into) {
    into.tokenizer_class = ChooseClass(folder, file, model_config);
    ReadSpecialTokens(DefaultTokens(folder, into.tokenizer_class), into);
    ReadSettings(file, into);
  }));
  if (!config.lists_all_added_tokens) {
    WEFT_RETURN_IF_ERROR(read("special_tokens_map.json", ReadSpecialTokens));
    WEFT_RETURN_IF_ERROR(read("added_tokens.json", ReadOldAddedTokens));
  }
  return config;
}

}  // namespace weft
