// Families name tensors as a checkpoint of the text model alone does. A multimodal checkpoint keeps
// the same tensors under other names, beside those of its other parts.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

// The name that a family knows a checkpoint's tensor by. Nothing if it is for images or sound, or
// for drafting tokens.
std::optional<std::string> NameInTextModel(std::string_view stored);

// Each name that a checkpoint may have for a family's module.
std::vector<std::string> StoredNamesOf(std::string_view module);

}  // namespace weft
