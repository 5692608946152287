// The WEFT_* variables, which stand in for flags.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/cli/command.h"

namespace weft {

struct Variable {
  std::string name;
  std::string value;
};

// The variable that gives this flag a value, if any does.
std::optional<Variable> VariableFor(const Flag& flag);

// A WEFT_* variable that no command reads. Its value may be a key, and is left out.
struct UnknownVariable {
  std::string name;
  std::optional<std::string> nearest;  // The one that it may be a slip for.
};

std::vector<UnknownVariable> FindUnknownVariables(const std::vector<Command>& commands);

}  // namespace weft
