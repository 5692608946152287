#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "runtime/text/bpe/spec.h"

namespace weft::bpe {

// Puts a checkpoint's tokenizer files together by the rules of AutoTokenizer in transformers 5.
absl::StatusOr<Spec> ReadFolder(const std::filesystem::path& folder);

}  // namespace weft::bpe
