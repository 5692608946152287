#pragma once

#include <string>

#include "runtime/model/blueprint.h"

namespace weft {

// Every setting that shapes the arithmetic at that context limit, and that the tensors' names and
// sizes do not show. It is for a digest, so its numbers are exact.
std::string SettingsText(const Blueprint& blueprint, int context);

}  // namespace weft
