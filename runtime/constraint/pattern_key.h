#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "runtime/constraint/pattern.h"

namespace weft::constraint {

// Equal only if all three are, but for the names of fields, which only errors have.
std::string PatternKey(const Pattern& pattern, std::span<const int32_t> stop_tokens,
                       std::string_view owner);

}  // namespace weft::constraint
