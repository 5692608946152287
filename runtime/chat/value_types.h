#pragma once

#include <string_view>

#include "runtime/base/json_tree.h"

namespace weft {

// A set of JSON's types. Some models write a string without quotes, and then only the tool's schema
// tells 2 from "2".
struct ValueTypes {
  static constexpr unsigned kInteger = 1, kFraction = 2, kBoolean = 4, kNull = 8, kArray = 16,
                            kObject = 32, kString = 64, kAll = 127;

  static ValueTypes Of(const JsonNode& value);
  // Those that `schema` allows for a member of an object. It gives all where it cannot tell.
  static ValueTypes OfMember(const JsonNode& schema, std::string_view key);

  bool HasAny(unsigned types) const { return (bits & types) != 0; }

  unsigned bits = kAll;
};

}  // namespace weft
