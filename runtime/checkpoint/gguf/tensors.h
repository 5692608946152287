// Undoes what llama.cpp's converter does to the names of tensors and to the order of their rows.
#pragma once

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/base/json.h"
#include "runtime/checkpoint/gguf/architectures.h"
#include "runtime/checkpoint/gguf/files.h"

namespace weft::gguf {

// Views of the files' tensors, by the names that families use. One that has no such name keeps its
// own. `config` is what ReadConfig() gave.
//
// Three things stay as the converter left them, since undoing them would round a value or break up
// a block. DeltaNet has a tensor A, which is -exp(A_log). Latent attention may have k_b_proj, whose
// heads are each transposed, and v_b_proj, in place of kv_b_proj. And a norm's scale includes any 1
// that the family would add.
absl::StatusOr<std::map<std::string, StoredTensor>> NameTensors(const Files& files,
                                                                const Architecture& architecture,
                                                                const JsonField& config);

// What a file usually calls a family's tensor, for an error. Gives `name` if that is not known.
std::string UsualNameOf(const std::string& name);

}  // namespace weft::gguf
