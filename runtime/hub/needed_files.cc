#include "runtime/hub/needed_files.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "runtime/base/field_error.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/quantization_config.h"

namespace weft::hub {
namespace {

bool IsSettingsFile(const std::string& name) {
  static const FileNames kNames = {"added_tokens.json",       "chat_template.jinja",
                                   "chat_template.json",      "config.json",
                                   "generation_config.json",  "processor_config.json",
                                   "special_tokens_map.json", "tokenizer_config.json"};
  return kNames.contains(name) || std::ranges::count(kQuantizationFiles, name) > 0 ||
         (name.starts_with(absl::StrCat(kTemplateFolder, "/")) && name.ends_with(".jinja"));
}

FileNames TokenizerFiles(const FileNames& names) {
  for (const FileNames& files : {FileNames{"tokenizer.json"}, FileNames{"tokenizer.model"},
                                 FileNames{"vocab.json", "merges.txt"}, FileNames{"tekken.json"}}) {
    if (std::ranges::includes(names, files)) return files;
  }
  return {};
}

// NOT_FOUND must go on meaning that there is no such repository.
absl::Status AsUnusable(const absl::Status& status) {
  return status.ok() ? status : absl::FailedPreconditionError(status.message());
}

}  // namespace

absl::StatusOr<FileNames> SettingsFiles(const std::string& model, const FileNames& names) {
  WEFT_RETURN_IF_ERROR(AsUnusable(CheckModelLayout(model, names)));
  FileNames needed = TokenizerFiles(names);
  if (needed.empty()) return absl::FailedPreconditionError(model + " has no tokenizer.json");
  for (const std::string& name : names) {
    if (IsSettingsFile(name)) needed.insert(name);
  }
  return needed;
}

absl::StatusOr<FileNames> WeightFiles(
    const std::string& model, const FileNames& names, const std::filesystem::path& snapshot,
    const std::function<absl::Status(const std::string& name)>& provide) {
  // Whoever judges or loads the model reports what is wrong with its settings.
  const std::string stem =
      ReadQuantizationConfig(snapshot).value_or(QuantizationConfig()).file_stem;
  FileNames top_folder = names;
  std::erase_if(top_folder, [](const std::string& name) { return name.find('/') != name.npos; });
  const absl::StatusOr<std::string> chosen = ChooseWeights(model, top_folder, stem);
  WEFT_RETURN_IF_ERROR(AsUnusable(chosen.status()));
  if (!IsShardIndex(*chosen)) return FileNames{*chosen};

  WEFT_RETURN_IF_ERROR(provide(*chosen));
  absl::StatusOr<FileNames> shards = ReadShardNames(snapshot / *chosen);
  WEFT_RETURN_IF_ERROR(AsUnusable(shards.status()));
  for (const std::string& shard : *shards) {
    if (names.contains(shard)) continue;
    return absl::FailedPreconditionError(
        absl::StrCat(model, " has no shard ", Quoted(shard), ", which ", *chosen, " names"));
  }
  return shards;
}

}  // namespace weft::hub
