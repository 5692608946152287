#pragma once

#include <string_view>

#include "runtime/chat/jinja/syntax.h"

namespace weft::jinja {

// `source` must be valid UTF-8. `line` follows along, so that it tells where an error lies.
Node Parse(std::string_view source, int& line);

}  // namespace weft::jinja
