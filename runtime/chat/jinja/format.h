#pragma once

#include "runtime/chat/jinja/budget.h"
#include "runtime/chat/jinja/builtins.h"
#include "runtime/chat/jinja/value.h"

namespace weft::jinja {

// Python's str.format. A field's specification is [[fill]align][+][0][width][.precision][s|d|f].
Value Format(const Value& pattern, const Arguments& arguments, Budget& budget);

}  // namespace weft::jinja
