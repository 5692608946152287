#include "runtime/text/tokenizer_config.h"

#include <algorithm>
#include <array>
#include <span>
#include <string_view>
#include <utility>

#include "absl/strings/numbers.h"
#include "runtime/base/json.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/gguf/files.h"
#include "runtime/text/bpe/gguf.h"
#include "runtime/text/bpe/tokenizer_json.h"

namespace weft {
namespace {

using bpe::AddedToken;

constexpr std::array kStandardNames = {"bos_token", "eos_token", "unk_token", "sep_token",
                                       "pad_token", "cls_token", "mask_token"};

// The model types whose tokenizer files are read as they stand, whatever class they declare.
constexpr std::array kClasslessTypes = {"glm4_moe",  "glm4_moe_lite", "granite", "granitemoe",
                                        "ministral", "ministral3",    "mistral", "mistral3",
                                        "mixtral",   "olmo2",         "olmo3",   "phi3"};
// Those that have Qwen3.5's class, whatever they declare. qwen3_5_text is not among them.
constexpr std::array kQwen35Types = {"qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text"};
// Those for which a tokenizer may be given Mistral's pattern in place of its own.
constexpr std::array kMisconvertedTypes = {"ministral", "mistral", "mistral3"};

bool IsOneOf(std::string_view name, std::span<const char* const> names) {
  return std::ranges::find(names, name) != names.end();
}

std::string TextOrNothing(const JsonField& field) {
  return field.is_text() ? field.Required<std::string>() : "";
}

bool IsByteLevel(FolderReader& files) {
  return files.Read("tokenizer.json").value_or("").find("\"ByteLevel\"") != std::string_view::npos;
}

// AutoTokenizer trusts the declared class, except where checkpoints are known to declare it
// wrongly.
TokenizerClass ChooseClass(FolderReader& files, const JsonField& settings,
                           const JsonField& model_config) {
  const std::string model_type = TextOrNothing(model_config["model_type"]);
  if (IsOneOf(model_type, kClasslessTypes) || HasOnlyTekken(files)) return TokenizerClass::kGeneric;
  if (model_type == "qwen2") return TokenizerClass::kQwen2;
  if (IsOneOf(model_type, kQwen35Types)) return TokenizerClass::kQwen35;
  std::string declared = TextOrNothing(settings["tokenizer_class"]);
  if (declared.empty()) declared = TextOrNothing(model_config["tokenizer_class"]);
  if (declared.ends_with("Fast")) declared.resize(declared.size() - 4);
  if (declared.empty()) {
    if (model_type == "gptj" || model_type == "gpt2") return TokenizerClass::kGpt2;
    if (model_type == "qwen3_5_text") return TokenizerClass::kQwen35;
    if (model_type.starts_with("qwen3")) return TokenizerClass::kQwen2;
    if (model_type == "gemma2" || model_type.starts_with("gemma3")) return TokenizerClass::kGemma;
  }
  if (declared == "GemmaTokenizer") return TokenizerClass::kGemma;
  if (declared == "GPT2Tokenizer") return TokenizerClass::kGpt2;
  if (declared == "Qwen2Tokenizer") return TokenizerClass::kQwen2;
  if (declared == "Qwen3_5Tokenizer") return TokenizerClass::kQwen35;
  if (declared == "CodeLlamaTokenizer") return TokenizerClass::kLlama;
  if (declared == "LlamaTokenizer" && !IsByteLevel(files)) return TokenizerClass::kLlama;
  return TokenizerClass::kGeneric;
}

std::vector<TokenizerConfig::NamedToken> DefaultTokens(const FolderReader& files,
                                                       TokenizerClass tokenizer_class) {
  const auto token = [](const char* content) {
    return AddedToken{.content = content, .special = true};
  };
  const AddedToken end = token("<|endoftext|>");
  if (tokenizer_class == TokenizerClass::kGpt2) {
    return {{"bos_token", end}, {"eos_token", end}, {"unk_token", end}};
  }
  if (tokenizer_class == TokenizerClass::kQwen2 || tokenizer_class == TokenizerClass::kQwen35) {
    return {{"eos_token", end}, {"unk_token", end}, {"pad_token", end}};
  }
  if (tokenizer_class == TokenizerClass::kGemma) {
    return {{"bos_token", token("<bos>")},
            {"eos_token", token("<eos>")},
            {"unk_token", token("<unk>")},
            {"pad_token", token("<pad>")},
            {"mask_token", token("<mask>")}};
  }
  if (tokenizer_class == TokenizerClass::kGeneric && files.Has("tokenizer.json")) return {};
  return {{"bos_token", token("<s>")}, {"eos_token", token("</s>")}, {"unk_token", token("<unk>")}};
}

AddedToken ReadSpecialToken(const JsonField& token) {
  if (token.is_text()) return {.content = token.Required<std::string>(), .special = true};
  return bpe::ReadAddedToken(token, /*special=*/true);
}

// Lays the special tokens of one file over those read before. A null removes one.
void ReadSpecialTokens(const JsonField& file, TokenizerConfig& config) {
  const auto set = [&](const JsonField& token) {
    std::erase_if(config.named_tokens,
                  [&](const auto& named) { return named.name == token.name(); });
    if (token.is_text() || token.is_object()) {
      config.named_tokens.push_back({std::string(token.name()), ReadSpecialToken(token)});
    }
  };
  for (const JsonField& member : file.members()) {
    if (member.name().ends_with("_token")) set(member);
  }
  for (const JsonField& extra : {file["additional_special_tokens"], file["extra_special_tokens"]}) {
    if (extra.is_object()) std::ranges::for_each(extra.members(), set);
    if (!extra.is_list()) continue;
    if (config.extra_special_tokens && !config.extra_special_tokens->empty()) continue;
    config.extra_special_tokens.emplace();
    for (const JsonField& token : extra.items()) {
      config.extra_special_tokens->push_back(ReadSpecialToken(token));
    }
  }
  std::ranges::stable_sort(config.named_tokens, {}, [](const TokenizerConfig::NamedToken& named) {
    return std::ranges::find(kStandardNames, named.name) - kStandardNames.begin();
  });
}

void ReadSettings(const JsonField& file, TokenizerConfig& config) {
  if (file["split_special_tokens"].Or(false)) {
    file["split_special_tokens"].Refuse("is not supported; set it to false");
  }
  file["add_prefix_space"].Read(config.add_prefix_space);
  file["legacy"].Read(config.legacy);
  file["add_bos_token"].Read(config.add_bos_token);
  file["add_eos_token"].Read(config.add_eos_token);
  ReadSpecialTokens(file, config);

  config.lists_all_added_tokens = file["added_tokens_decoder"].is_set();
  for (const JsonField& entry : file["added_tokens_decoder"].members()) {
    int64_t id = 0;
    if (!absl::SimpleAtoi(std::string(entry.name()), &id)) entry.Refuse("is not a token id");
    config.added_tokens[id] = bpe::ReadAddedToken(entry, /*special=*/false);
  }

  const JsonField templates = file["chat_template"];
  if (templates.is_text()) templates.Read(config.chat_templates["default"]);
  if (!templates.is_list()) return;
  for (const JsonField& entry : templates.items()) {
    if (!entry.is_object()) continue;
    config.chat_templates[TextOrNothing(entry["name"])] = TextOrNothing(entry["template"]);
  }
}

void ReadOldAddedTokens(const JsonField& file, TokenizerConfig& config) {
  std::vector<AddedToken> specials =
      config.extra_special_tokens.value_or(std::vector<AddedToken>());
  for (const auto& named : config.named_tokens) specials.push_back(named.token);
  for (const JsonField& id : file.members()) {
    const std::string content(id.name());
    const bool special = std::ranges::count(specials, content, &AddedToken::content) > 0;
    config.added_tokens[bpe::ReadTokenId(id)] = {
        .content = content, .normalized = !special, .special = special};
  }
}

}  // namespace

bool HasOnlyTekken(const FolderReader& files) {
  return files.Has("tekken.json") && !files.Has("tokenizer.json") &&
         !files.Has("tokenizer.model") && !files.Has("vocab.json");
}

absl::StatusOr<TokenizerConfig> TokenizerConfig::Read(FolderReader& files) {
  // Not through `files`, as the tokenizer takes only the class and the model's type from it.
  WEFT_ASSIGN_OR_RETURN(const JsonField model_config,
                        JsonField::LoadIfPresent(files.folder() / "config.json"));
  WEFT_ASSIGN_OR_RETURN(const JsonField settings, files.ReadJsonIfPresent("tokenizer_config.json"));
  TokenizerConfig config;
  config.tokenizer_class = ChooseClass(files, settings, model_config);
  config.named_tokens = DefaultTokens(files, config.tokenizer_class);
  ReadSettings(settings, config);
  config.fix_mistral_regex =
      IsOneOf(TextOrNothing(model_config["model_type"]), kMisconvertedTypes) &&
      settings["fix_mistral_regex"].Or(false);
  WEFT_RETURN_IF_ERROR(settings.status());
  if (config.lists_all_added_tokens) return config;

  WEFT_ASSIGN_OR_RETURN(const JsonField map, files.ReadJsonIfPresent("special_tokens_map.json"));
  ReadSpecialTokens(map, config);
  WEFT_RETURN_IF_ERROR(map.status());
  WEFT_ASSIGN_OR_RETURN(const JsonField added, files.ReadJsonIfPresent("added_tokens.json"));
  ReadOldAddedTokens(added, config);
  WEFT_RETURN_IF_ERROR(added.status());
  return config;
}

absl::StatusOr<TokenizerConfig> TokenizerConfig::ReadGguf(const std::filesystem::path& path) {
  WEFT_ASSIGN_OR_RETURN(const gguf::Files files, gguf::Files::Open(path));
  TokenizerConfig config;
  for (const auto& [name, key] : {std::pair("bos_token", "bos"),
                                  {"eos_token", "eos"},
                                  {"unk_token", "unknown"},
                                  {"pad_token", "padding"}}) {
    const std::string content = bpe::NamedGgufToken(files.metadata, key);
    if (!content.empty())
      config.named_tokens.push_back({name, {.content = content, .special = true}});
  }
  for (const auto& [name, key] : {std::pair("default", "tokenizer.chat_template"),
                                  {"tool_use", "tokenizer.chat_template.tool_use"}}) {
    if (files.metadata[key].is_set()) files.metadata[key].Read(config.chat_templates[name]);
  }
  WEFT_RETURN_IF_ERROR(files.metadata.status());
  return config;
}

}  // namespace weft
