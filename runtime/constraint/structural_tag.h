#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/constraint/pattern.h"

namespace weft::constraint {

// A pattern in XGrammar's own language.
struct StructuralTag {
  // Checks each schema and regular expression. An error is a FieldError.
  static absl::StatusOr<StructuralTag> From(const Pattern& pattern);

  std::string json;
  // What the pattern names, which are the only special tokens that it may use.
  std::vector<int32_t> tokens;
  std::string markers;
  std::string field;  // To blame if XGrammar refuses it.
};

}  // namespace weft::constraint
