#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "runtime/text/folder_reader.h"

namespace weft {

// The chat template for a checkpoint whose tokenizer has none: that of its multimodal processor, or
// else the one that its tekken.json implies. Empty if there is neither.
absl::StatusOr<std::string> ReadFallbackTemplate(FolderReader& files);

}  // namespace weft
