#pragma once

#include <string_view>

#include "runtime/base/json_tree.h"

namespace weft {

// A set of JSON's types. Some models write a string without quotes, and then only the tool's schema
// tells 2 from "2".
struct ValueTypes {
  static constexpr unsigned kInteger = 1, kFraction = 2, kBoolean = 4, kNull = 8, kArray = 16,
                            kObject = 32, kAll = 255;
  // The grammar lets white space stand around a string of a set form, and it is no part of that.
  static constexpr unsigned kFormedString = 64, kFreeString = 128,
                            kString = kFormedString | kFreeString;

  static ValueTypes Of(const JsonNode& value);
  // Those that `schema` allows for a member of an object. It gives all where it cannot tell.
  static ValueTypes OfMember(const JsonNode& schema, std::string_view key);

  bool HasAny(unsigned types) const { return (bits & types) != 0; }

  unsigned bits = kAll;
};

// Null unless `node` is an object with such a member.
const JsonNode* FindMember(const JsonNode& node, std::string_view name);

}  // namespace weft
