#include "runtime/hub/needed_files.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"
#include "runtime/base/files.h"
#include "runtime/base/status.h"

namespace weft::hub {
namespace {

using Names = std::set<std::string>;

constexpr const char* kOptionalFiles[] = {"added_tokens.json",       "chat_template.jinja",
                                          "chat_template.json",      "generation_config.json",
                                          "quant_config.json",       "quantize_config.json",
                                          "special_tokens_map.json", "tokenizer_config.json"};

absl::Status Lacks(const std::string& model, const std::string& what) {
  return absl::FailedPreconditionError(absl::StrCat(model, " has ", what));
}

Names WithSuffix(const Names& names, std::string_view suffix) {
  Names found = names;
  std::erase_if(found, [&](const std::string& name) { return !name.ends_with(suffix); });
  return found;
}

absl::StatusOr<Names> IndexAndShards(const std::string& model, const Names& names,
                                     const std::string& index, const FileLocator& locate) {
  WEFT_ASSIGN_OR_RETURN(const std::filesystem::path path, locate(index));
  WEFT_ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  WEFT_ASSIGN_OR_RETURN(nlohmann::json json, ParseJsonObject(text, model + ": " + index));
  const nlohmann::json& shards = json["weight_map"];
  if (!shards.is_object() || shards.empty()) return Lacks(model, "no weight_map in " + index);
  Names files = {index};
  for (const nlohmann::json& shard : shards) {
    if (!shard.is_string() || !names.contains(shard.get<std::string>())) {
      const std::string shown = shard.is_string() ? shard.dump() : shard.type_name();
      return Lacks(model, absl::StrCat("no shard ", shown, ", which ", index, " names"));
    }
    files.insert(shard.get<std::string>());
  }
  return files;
}

absl::StatusOr<Names> WeightFiles(const std::string& model, const Names& names,
                                  const FileLocator& locate) {
  if (names.contains("model.safetensors")) return Names{"model.safetensors"};
  if (names.contains("model.safetensors.index.json")) {
    return IndexAndShards(model, names, "model.safetensors.index.json", locate);
  }

  // Older quantizers name the weights as they like.
  if (const Names indexes = WithSuffix(names, ".safetensors.index.json"); !indexes.empty()) {
    return IndexAndShards(model, names, *indexes.begin(), locate);
  }
  Names files = WithSuffix(names, ".safetensors");
  const auto is_shard = [](const std::string& name) { return name.find("-of-0") != name.npos; };
  if (std::ranges::any_of(files, is_shard)) return Lacks(model, "shards but no index of them");
  if (!files.empty()) return files;

  for (const char* suffix : {".gguf", ".bin", ".pt", ".pth"}) {
    if (WithSuffix(names, suffix).empty()) continue;
    return Lacks(model, absl::StrCat("only ", suffix, " weights; choose a safetensors version"));
  }
  return Lacks(model, "no safetensors weights");
}

Names TokenizerFiles(const Names& names) {
  for (const Names& files :
       {Names{"tokenizer.json"}, Names{"tokenizer.model"}, Names{"vocab.json", "merges.txt"}}) {
    if (std::ranges::includes(names, files)) return files;
  }
  return {};
}

}  // namespace

absl::StatusOr<std::vector<std::string>> NeededFiles(const std::string& model, const Names& names,
                                                     const FileLocator& locate) {
  if (names.contains("adapter_config.json") && !names.contains("config.json")) {
    return Lacks(model, "only an adapter; choose a version that is merged with its base model");
  }
  WEFT_ASSIGN_OR_RETURN(const Names weights, WeightFiles(model, names, locate));
  if (!names.contains("config.json")) return Lacks(model, "no config.json");
  const Names tokenizer = TokenizerFiles(names);
  if (tokenizer.empty()) return Lacks(model, "no tokenizer.json");

  std::vector<std::string> needed(tokenizer.begin(), tokenizer.end());
  for (const char* name : kOptionalFiles) {
    if (names.contains(name)) needed.emplace_back(name);
  }
  needed.insert(needed.end(), weights.begin(), weights.end());
  needed.emplace_back("config.json");
  return needed;
}

}  // namespace weft::hub
