#include "runtime/checkpoint/checkpoint.h"

#include <algorithm>
#include <initializer_list>
#include <set>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/settings.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

constexpr const char* kWeights = ".safetensors";
constexpr const char* kIndex = ".safetensors.index.json";

absl::Status Unsupported(const fs::path& path, const std::string& problem) {
  return absl::InvalidArgumentError(absl::StrCat(path.string(), ": ", problem));
}

absl::Status RefuseGguf(const fs::path& path) {
  return Unsupported(path, "Weft does not read GGUF; use the model's safetensors repository");
}

absl::StatusOr<std::set<std::string>> ListFolder(const fs::path& folder) {
  std::set<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    std::string name = entry->path().filename().string();
    if (!name.starts_with('.')) names.insert(std::move(name));  // macOS leaves "._NAME" files.
  }
  if (error) return Unsupported(folder, error.message());
  return names;
}

std::vector<std::string> EndingIn(const std::set<std::string>& names, const char* ending) {
  std::vector<std::string> found;
  for (const std::string& name : names) {
    if (name.ends_with(ending)) found.push_back(name);
  }
  return found;
}

// The name of the one weights file, or of the index.
absl::StatusOr<std::string> ChooseWeights(const fs::path& folder, const std::string& stem) {
  WEFT_ASSIGN_OR_RETURN(const std::set<std::string> names, ListFolder(folder));
  for (const std::string& known : {stem, std::string("model")}) {
    for (const char* ending : {kWeights, kIndex}) {
      if (names.contains(known + ending)) return known + ending;
    }
  }
  for (const char* ending : {kIndex, kWeights}) {
    const std::vector<std::string> found = EndingIn(names, ending);
    if (found.size() == 1) return found[0];
    if (found.size() > 1) {
      return Unsupported(folder,
                         absl::StrCat("it holds both ", Quoted(found[0]), " and ", Quoted(found[1]),
                                      "; keep one, or if they are "
                                      "shards, download model",
                                      kIndex));
    }
  }
  for (const char* ending : {".bin", ".pt", ".pth", ".ckpt"}) {
    for (const std::string& name : EndingIn(names, ending)) {
      if (name == "training_args.bin") continue;
      return Unsupported(folder / name,
                         "Weft does not read pickled weights, which can run code; "
                         "convert them to safetensors");
    }
  }
  if (const auto gguf = EndingIn(names, ".gguf"); !gguf.empty())
    return RefuseGguf(folder / gguf[0]);
  return absl::NotFoundError(folder.string() + ": no .safetensors file; download the weights");
}

bool IsPlainFileName(const std::string& name) {
  return !name.empty() && !name.starts_with('.') &&
         std::ranges::none_of(name, [](unsigned char c) { return c == '/' || c < ' '; });
}

}  // namespace

absl::Status CheckModelFolder(const fs::path& folder) {
  if (folder.extension() == ".gguf") return RefuseGguf(folder);
  if (std::error_code error; fs::is_regular_file(folder, error)) {
    return Unsupported(folder, "a file; name the folder that holds config.json");
  }
  WEFT_ASSIGN_OR_RETURN(const std::set<std::string> names, ListFolder(folder));
  if (names.contains("adapter_config.json")) {
    return Unsupported(folder / "adapter_config.json",
                       "Weft does not run adapters such as LoRA; merge it into its base model");
  }
  if (names.contains("config.json")) return absl::OkStatus();
  if (const auto gguf = EndingIn(names, ".gguf"); !gguf.empty())
    return RefuseGguf(folder / gguf[0]);
  return Unsupported(folder, "no config.json; name a model's folder in the Hugging Face layout");
}

absl::StatusOr<Checkpoint> Checkpoint::Open(const fs::path& folder,
                                            const QuantizationConfig& quantization) {
  WEFT_ASSIGN_OR_RETURN(const std::string name, ChooseWeights(folder, quantization.file_stem));
  const fs::path path = folder / name;
  Checkpoint checkpoint;
  checkpoint.source_ = path.string();
  checkpoint.quantization_ = quantization;
  WEFT_RETURN_IF_ERROR(name.ends_with(kIndex) ? checkpoint.AddShards(path)
                                              : checkpoint.AddFile(path));
  return checkpoint;
}

const StoredTensor* Checkpoint::Find(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? nullptr : found->second;
}

absl::Status Checkpoint::AddFile(const fs::path& path) {
  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<SafetensorsFile> file, SafetensorsFile::Open(path));
  files_.push_back(std::move(file));
  for (const StoredTensor& tensor : files_.back()->tensors()) {
    const auto [entry, added] = tensors_.emplace(tensor.name, &tensor);
    if (!added) return tensor.Error("is also in " + entry->second->file->path());
  }
  return absl::OkStatus();
}

absl::Status Checkpoint::AddShards(const fs::path& index_path) {
  WEFT_ASSIGN_OR_RETURN(const Settings index, Settings::Read(index_path));
  const Settings shard_of = index.Object("weight_map");
  if (shard_of.empty()) index.Refuse("weight_map", "it must give each tensor's file");
  std::set<std::string> shards;
  for (const std::string& tensor : shard_of.keys()) {
    const std::string shard = shard_of.Text(tensor).value_or("");
    if (!IsPlainFileName(shard)) shard_of.Refuse(tensor, "it must name a file in the same folder");
    shards.insert(shard);
  }
  WEFT_RETURN_IF_ERROR(index.status());
  for (const std::string& shard : shards) {
    WEFT_RETURN_IF_ERROR(AddFile(index_path.parent_path() / shard));
  }
  return absl::OkStatus();
}

}  // namespace weft
