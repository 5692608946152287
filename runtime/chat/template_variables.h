#pragma once

#include <cstddef>

#include "runtime/base/json.h"
#include "runtime/chat/jinja/value.h"

namespace weft {

// The members of a JSON object as a template's variables, or none if it is unset. Keys keep their
// order, which shows when a template writes them out. An error is left in `object.status()`.
jinja::Dict ReadTemplateVariables(const JsonField& object);
// The same for one of several objects that share the limit on their size. `values` is their count.
jinja::Dict ReadTemplateVariables(const JsonField& object, size_t& values);

}  // namespace weft
