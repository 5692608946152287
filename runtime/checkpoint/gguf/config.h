// Says what a GGUF file's metadata says, in the words of the files that a folder would hold.
#pragma once

#include "absl/status/statusor.h"
#include "runtime/base/json.h"
#include "runtime/checkpoint/gguf/architectures.h"
#include "runtime/checkpoint/gguf/files.h"

namespace weft::gguf {

// config.json. What the metadata leaves out, such as whether layers have biases, the tensors tell.
absl::StatusOr<JsonField> ReadConfig(const Files& files, const Architecture& architecture);

// generation_config.json, with the ids of all the tokens that end a reply.
absl::StatusOr<JsonField> ReadGenerationConfig(const Files& files);

}  // namespace weft::gguf
