// A JSON schema as a client sent it: its keywords, its references, and what to do about a keyword
// that cannot be enforced.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "runtime/base/json_access.h"
#include "runtime/constraint/regex.h"

namespace weft::constraint {

// Its message is a sentence with no subject. It never leaves runtime/constraint.
struct SchemaError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// These give nothing for a node of another type, or for none.
std::optional<long double> NumberOf(const JsonNode* number);
std::optional<bool> FlagOf(const JsonNode* flag);

// As JSON Schema compares: 1 is 1.0, and the order of keys does not matter.
bool SameValue(const JsonNode& a, const JsonNode& b);

// A set of types. A number is whole or not.
using Types = unsigned;
inline constexpr Types kNull = 1, kBoolean = 2, kInteger = 4, kFraction = 8, kString = 16,
                       kArray = 32, kObject = 64, kNumber = kInteger | kFraction, kAnyType = 127;
Types TypeOf(const JsonNode& value);

class SchemaDocument {
 public:
  SchemaDocument(JsonNode root, bool strict) : root_(std::move(root)), strict_(strict) {}

  const JsonNode& root() const { return root_; }
  bool strict() const { return strict_; }

  // Throws if strict. Otherwise the caller goes on without the keyword that has this value.
  void Cannot(const JsonNode& value, std::string_view why = "") const;
  // Throws once the schema has taken more work than any real one does.
  void Spend(size_t steps);

  // These take a keyword's value, and call Cannot if it is malformed.
  const JsonNode* Resolve(const JsonNode& reference);
  Types ReadTypes(const JsonNode& type) const;
  // `place` is the pattern's node, or the value that it is the key of.
  const Regex* ReadPattern(const std::string& pattern, const JsonNode& place);
  // Calls Cannot unless a keyword's value is of the type that it must have.
  bool IsWellFormed(const JsonNode::Member& keyword) const;

  // The types that a keyword says something about. None for an annotation.
  static Types TypesOfKeyword(std::string_view name);

 private:
  const JsonNode root_;
  const bool strict_;
  size_t steps_ = 0;
  std::map<std::string, std::optional<Regex>> patterns_;
};

}  // namespace weft::constraint
