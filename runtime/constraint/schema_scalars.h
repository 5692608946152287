// The strings and the numbers of a case, as schemas that XGrammar enforces in full. Each function
// gives nothing if no such value fits.
#pragma once

#include <optional>
#include <string>

#include "runtime/constraint/schema_logic.h"

namespace weft::constraint {

std::optional<std::string> WriteString(SchemaDocument& document, const Case& one,
                                       Regex::Spelling spelling);
std::optional<std::string> WriteNumber(const SchemaDocument& document, const Case& one);

// As the value of `pattern`, or a key of `patternProperties`.
std::string QuotedPattern(const Regex& regex, Regex::Spelling spelling);

}  // namespace weft::constraint
