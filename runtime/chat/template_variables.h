#pragma once

#include "runtime/base/json.h"
#include "runtime/chat/jinja/value.h"

namespace weft {

// The members of a JSON object as a template's variables, or none if it is unset. Keys keep their
// order, which shows when a template writes them out. An error is left in `object.status()`.
jinja::Dict ReadTemplateVariables(const JsonField& object);

}  // namespace weft
