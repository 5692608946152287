// Which of a model's files hold its weights. Only names decide, so a folder and a repository on the
// hub are judged alike. Errors start with `place`, which is the one or the other.
#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "absl/status/statusor.h"

namespace weft {

using FileNames = std::set<std::string>;

// Says what the files are instead, if they are not a model in the Hugging Face layout.
absl::Status CheckModelLayout(const std::filesystem::path& place, const FileNames& names);

// The name of the one weights file, or of the index of the shards. `stem` is the name that the
// quantizer says it used, if any. NOT_FOUND if there are no weights of any kind.
absl::StatusOr<std::string> ChooseWeights(const std::filesystem::path& place,
                                          const FileNames& names, const std::string& stem);

bool IsShardIndex(const std::string& name);

// The files in which an index has tensors of the text model. All lie beside it.
absl::StatusOr<FileNames> ReadShardNames(const std::filesystem::path& index_path);

}  // namespace weft
