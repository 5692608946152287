#include "runtime/checkpoint/checkpoint.h"

#include <system_error>
#include <utility>

#include "absl/strings/str_replace.h"
#include "runtime/base/log.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/gguf/config.h"
#include "runtime/checkpoint/gguf/tensors.h"
#include "runtime/checkpoint/safetensors.h"
#include "runtime/checkpoint/text_model.h"
#include "runtime/checkpoint/weight_files.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

// transformers has its own names for Mixtral's tensors, and quantizers now save them under those.
std::string NameInTransformers(const std::string& name) {
  return absl::StrReplaceAll(name, {{".block_sparse_moe.", ".mlp."},
                                    {".w1.", ".gate_proj."},
                                    {".w2.", ".down_proj."},
                                    {".w3.", ".up_proj."}});
}

absl::StatusOr<FileNames> ListFolder(const fs::path& folder) {
  FileNames names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    std::string name = entry->path().filename().string();
    if (!name.starts_with('.')) names.insert(std::move(name));  // macOS leaves "._NAME" files.
  }
  if (error) return absl::InvalidArgumentError(folder.string() + ": " + error.message());
  return names;
}

}  // namespace

absl::Status CheckModelFolder(const fs::path& folder) {
  WEFT_ASSIGN_OR_RETURN(const FileNames names, ListFolder(folder));
  return CheckModelLayout(folder, names);
}

absl::StatusOr<Checkpoint> Checkpoint::Open(const fs::path& model,
                                            const QuantizationConfig& quantization) {
  if (gguf::IsFile(model)) return OpenGguf(model);
  const fs::path& folder = model;
  WEFT_ASSIGN_OR_RETURN(const FileNames names, ListFolder(folder));
  WEFT_ASSIGN_OR_RETURN(const std::string name,
                        ChooseWeights(folder, names, quantization.file_stem));
  FileNames files = {name};
  if (IsShardIndex(name)) {
    WEFT_ASSIGN_OR_RETURN(files, ReadShardNames(folder / name));
  }
  Checkpoint checkpoint;
  checkpoint.source_ = (folder / name).string();
  checkpoint.quantization_ = quantization;
  for (const std::string& file : files) WEFT_RETURN_IF_ERROR(checkpoint.AddFile(folder / file));
  if (names.contains("adapter_model.safetensors") || names.contains("adapter_model.bin")) {
    LogWarning(checkpoint.source_ + " is served as it is; the adapter beside it needs --lora");
  }
  return checkpoint;
}

absl::StatusOr<Checkpoint> Checkpoint::OpenGguf(const fs::path& path) {
  WEFT_ASSIGN_OR_RETURN(gguf::Files files, gguf::Files::Open(path));
  WEFT_ASSIGN_OR_RETURN(const gguf::Architecture architecture,
                        gguf::ReadArchitecture(files.metadata));
  WEFT_ASSIGN_OR_RETURN(const JsonField config, gguf::ReadConfig(files, architecture));
  Checkpoint checkpoint;
  WEFT_ASSIGN_OR_RETURN(checkpoint.tensors_, gguf::NameTensors(files, architecture, config));
  checkpoint.source_ = files.source();
  checkpoint.is_gguf_ = true;
  checkpoint.files_ = std::move(files.parts);
  return checkpoint;
}

const StoredTensor* Checkpoint::Find(const std::string& name) const {
  auto found = tensors_.find(name);
  if (found == tensors_.end()) found = tensors_.find(NameInTransformers(name));
  return found == tensors_.end() ? nullptr : &found->second;
}

absl::Status Checkpoint::AddFile(const fs::path& path) {
  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<TensorFile> file, OpenSafetensors(path));
  files_.push_back(std::move(file));
  for (const StoredTensor& tensor : files_.back()->tensors()) {
    const std::optional<std::string> name = NameInTextModel(tensor.name);
    if (!name) continue;
    const auto [entry, added] = tensors_.emplace(*name, tensor);
    if (!added) return tensor.Error("is also in " + entry->second.file->path());
  }
  return absl::OkStatus();
}

}  // namespace weft
