// Which of a repository's GGUF files a quantization such as Q4_K_M means. Only names decide.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/checkpoint/weight_files.h"

namespace weft::hub {

// Large files often have a folder for each quantization. `quantization` may be a file's path too.
bool MayHoldGguf(const std::string& folder, const std::string& quantization);

// The file, or all its parts in order. Errors are FAILED_PRECONDITION, and start with `place`.
absl::StatusOr<std::vector<std::string>> ChooseGguf(const std::string& place,
                                                    const FileNames& names,
                                                    const std::string& quantization);

// The error for a repository of GGUF files that was named without a quantization.
absl::Status AskForQuantization(const std::string& model, const FileNames& names);

}  // namespace weft::hub
