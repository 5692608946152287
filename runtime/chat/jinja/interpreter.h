#pragma once

#include <cstdint>

#include "runtime/chat/jinja/syntax.h"
#include "runtime/chat/jinja/value.h"
#include "runtime/text/marked_text.h"

namespace weft::jinja {

// `time` is what strftime_now sees. `line` follows along, so that it tells where an error lies.
MarkedText Interpret(const Node& body, const Dict& variables, int64_t time, int& line);

}  // namespace weft::jinja
