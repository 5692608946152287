#include "runtime/checkpoint/weight_files.h"

#include <algorithm>
#include <initializer_list>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/base/json.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/text_model.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

constexpr const char* kWeights = ".safetensors";
constexpr const char* kIndex = ".safetensors.index.json";

absl::Status Unsupported(const fs::path& path, const std::string& problem) {
  return absl::InvalidArgumentError(absl::StrCat(path.string(), ": ", problem));
}

// Training leaves an adapter and its own arguments beside the model's weights.
std::vector<std::string> WeightsEndingIn(const FileNames& names, const char* ending) {
  std::vector<std::string> found;
  for (const std::string& name : names) {
    const bool is_leftover = name.starts_with("adapter_model.") || name == "training_args.bin";
    if (name.ends_with(ending) && !is_leftover) found.push_back(name);
  }
  return found;
}

// For files that hold no model which Weft can read.
absl::Status RefuseOtherFormats(const fs::path& place, const FileNames& names) {
  if (const auto gguf = WeightsEndingIn(names, ".gguf"); !gguf.empty()) {
    return Unsupported(place, "it holds GGUF files; name one of them, such as " + Quoted(gguf[0]));
  }
  if (names.contains("adapter_config.json")) {
    return Unsupported(place / "adapter_config.json",
                       "it is an adapter; serve its base model, with --lora NAME=PATH");
  }
  return absl::OkStatus();
}

// Mistral publishes a second copy of the weights, under other names, for its own library.
bool IsInMistralsLayout(const std::string& name) { return name.starts_with("consolidated"); }

bool IsOneOfSeveralShards(const std::string& name) {
  return name.find("-of-0") != name.npos && name.find("-of-00001.") == name.npos;
}

bool IsPlainFileName(const std::string& name) {
  return !name.empty() && !name.starts_with('.') &&
         std::ranges::none_of(name, [](unsigned char c) { return c == '/' || c < ' '; });
}

}  // namespace

absl::Status CheckModelLayout(const fs::path& place, const FileNames& names) {
  if (names.contains("config.json")) return absl::OkStatus();
  WEFT_RETURN_IF_ERROR(RefuseOtherFormats(place, names));
  return Unsupported(place, "no config.json; name a model in the Hugging Face layout");
}

absl::StatusOr<std::string> ChooseWeights(const fs::path& place, const FileNames& names,
                                          const std::string& stem) {
  for (const std::string& known : {stem, std::string("model")}) {
    for (const char* ending : {kWeights, kIndex}) {
      if (names.contains(known + ending)) return known + ending;
    }
  }
  // Older quantizers name the weights as they like.
  for (const char* ending : {kIndex, kWeights}) {
    std::vector<std::string> found = WeightsEndingIn(names, ending);
    std::erase_if(found, IsInMistralsLayout);
    if (std::ranges::any_of(found, IsOneOfSeveralShards)) {
      return Unsupported(place, absl::StrCat("it holds shards, but no index: model", kIndex));
    }
    if (found.size() == 1) return found[0];
    if (found.size() > 1) {
      return Unsupported(place, absl::StrCat("it holds both ", Quoted(found[0]), " and ",
                                             Quoted(found[1]), "; keep one in the model's folder"));
    }
  }
  for (const char* ending : {".bin", ".pt", ".pth", ".ckpt"}) {
    if (const auto pickled = WeightsEndingIn(names, ending); !pickled.empty()) {
      return Unsupported(place / pickled[0],
                         "Weft does not read pickled weights, which can run code; "
                         "use a safetensors version of the model");
    }
  }
  if (const auto own = std::ranges::find_if(names, IsInMistralsLayout); own != names.end()) {
    return Unsupported(place / *own,
                       "Weft does not read Mistral's own layout; use the files for transformers");
  }
  WEFT_RETURN_IF_ERROR(RefuseOtherFormats(place, names));
  return absl::NotFoundError(place.string() + ": no .safetensors file holds its weights");
}

bool IsShardIndex(const std::string& name) { return name.ends_with(kIndex); }

absl::StatusOr<FileNames> ReadShardNames(const fs::path& index_path) {
  WEFT_ASSIGN_OR_RETURN(const JsonField index, JsonField::Load(index_path));
  const JsonField weight_map = index["weight_map"];
  FileNames shards;
  for (const JsonField& entry : weight_map.members()) {
    const std::string shard = entry.Or(std::string());
    if (!IsPlainFileName(shard)) entry.RefuseValue("it must name a file in the same folder");
    if (NameInTextModel(entry.name())) shards.insert(shard);
  }
  if (shards.empty()) weight_map.RefuseValue("it must give each tensor's file");
  WEFT_RETURN_IF_ERROR(index.status());
  return shards;
}

}  // namespace weft
