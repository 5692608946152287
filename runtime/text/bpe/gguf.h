// Reads the tokenizer in a GGUF file's metadata.
#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/base/json.h"
#include "runtime/text/bpe/spec.h"

namespace weft::bpe {

absl::StatusOr<Spec> ReadGguf(const std::filesystem::path& path);

// The text of the token that tokenizer.ggml.KIND_token_id names, such as "bos". Empty if there is
// none.
std::string NamedGgufToken(const JsonField& metadata, const std::string& kind);

}  // namespace weft::bpe
