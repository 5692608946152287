// The modules that quantization settings name, in the several ways that the tools write them.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/checkpoint/name_expression.h"

namespace weft {

// Only estimates rest on these, since the tensors show each module's format. So a pattern that
// cannot be understood just matches nothing.
class ModulePatterns {
 public:
  // Any whole parts of a name, such as "mlp.gate". A * stands for any text.
  void AddName(const std::string& name);
  // A regular expression as in Python, which must match the start of a name.
  void AddExpression(const std::string& expression);

  // Whether one matches any name that a checkpoint may have for a family's module.
  bool Match(std::string_view module) const;

 private:
  bool MatchStored(const std::string& name) const;

  std::set<std::string, std::less<>> names_;
  std::vector<NameExpression> expressions_;
};

}  // namespace weft
