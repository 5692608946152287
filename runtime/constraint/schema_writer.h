// Rewrites a JSON schema in the few forms that XGrammar enforces in full. Left alone, it passes
// over the others. Whatever fits the result fits the original.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "runtime/constraint/pattern.h"

namespace weft::constraint {

// An error is a FieldError about `json.field`, and gives the path of the keyword at fault.
absl::StatusOr<std::string> EnforceableSchema(const Pattern::Json& json);

}  // namespace weft::constraint
