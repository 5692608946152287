#pragma once

#include <string_view>

#include "runtime/constraint/regex.h"

namespace weft::constraint {

// The texts of a JSON schema's `format`, or null for one that is only an annotation. Rare forms,
// such as a leap second, are left out.
const Regex* FormatRegex(std::string_view name);

}  // namespace weft::constraint
