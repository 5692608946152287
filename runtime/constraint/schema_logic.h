// Takes the logic out of a schema. $ref, allOf, anyOf, oneOf, not, if and the dependent keywords
// all become a list of cases, of which a value must fit one, and which have no such keyword left.
#pragma once

#include <compare>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "runtime/constraint/schema_document.h"

namespace weft::constraint {

// A schema that a value must fit, or must not.
struct Term {
  const JsonNode* schema = nullptr;
  bool negated = false;

  auto operator<=>(const Term&) const = default;
};
// All of them hold. None is true of any value.
using Terms = std::vector<Term>;

struct Case {
  // Each value of that keyword among the schemas.
  std::vector<const JsonNode*> Values(std::string_view keyword) const;
  // The tightest of the keyword's values, or else 0 and Regex::kUnbounded.
  int64_t Least(std::string_view keyword) const;
  int64_t Most(std::string_view keyword) const;

  Types types = kAnyType;
  std::vector<const JsonNode*> schemas;  // Their other keywords hold too.
  std::vector<std::string> required;
  std::vector<std::pair<std::string, Term>> properties;  // Hold if the property is there.
  // Keywords that must not hold, each with its schema. Only a list of values can be held to that.
  std::vector<std::pair<const JsonNode*, const JsonNode::Member*>> denied;
};

struct Bound {
  long double value = 0;
  bool exclusive = false;
};

class SchemaLogic {
 public:
  explicit SchemaLogic(SchemaDocument& document) : document_(document) {}

  // Leaves out the cases that it can tell no value fits.
  std::vector<Case> Cases(const Terms& terms);
  bool Fits(const Terms& terms, const JsonNode& value);

  // All the values that fit, if enum or const lists them.
  std::optional<std::vector<const JsonNode*>> ListedValues(const Case& one);
  Terms OfProperty(const Case& one, const std::string& name);
  static Terms OfItem(const Case& one, size_t index);
  static std::optional<Bound> Limit(const Case& one, bool upper);

 private:
  using CaseList = std::vector<Case>;

  CaseList Apply(Term term, CaseList cases);
  CaseList Affirm(const JsonNode& schema, CaseList cases);
  CaseList ApplyKeyword(const JsonNode& schema, const JsonNode::Member& keyword, CaseList cases);
  CaseList ExactlyOne(const JsonNode& branches, const CaseList& cases);
  CaseList Depend(const JsonNode::Member& dependency, const CaseList& cases);
  CaseList Deny(const JsonNode& schema, const JsonNode::Member& keyword, const CaseList& cases);
  void Append(CaseList& all, CaseList more);

  // False only if it is sure that no value fits.
  bool MayFit(Case& one);
  bool Admits(const Case& one, const JsonNode& value);
  bool Holds(const JsonNode& schema, const JsonNode::Member& keyword, const JsonNode& value);

  SchemaDocument& document_;
  int nesting_ = 0;  // Of Apply.
  int probing_ = 0;  // How many required properties deep MayFit has gone.
};

}  // namespace weft::constraint
