// Which of a repository's files serving takes. If they do not make a model that Weft can read, the
// error is FAILED_PRECONDITION.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/checkpoint/weight_files.h"

namespace weft::hub {

// The only subfolder that the files of a model in the Hugging Face layout lie in.
inline constexpr const char* kTemplateFolder = "additional_chat_templates";

// All but the weights: the configs, the tokenizer and the chat templates.
absl::StatusOr<FileNames> SettingsFiles(const std::string& model, const FileNames& names);

// The safetensors files. `snapshot` holds the settings files, and `provide` puts one more there.
absl::StatusOr<FileNames> WeightFiles(
    const std::string& model, const FileNames& names, const std::filesystem::path& snapshot,
    const std::function<absl::Status(const std::string& name)>& provide);

}  // namespace weft::hub
