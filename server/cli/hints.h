// What to tell someone who typed a command or a flag that does not exist.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "server/cli/command.h"

namespace weft {

// `arguments` follow the program's name. It never quotes a flag's value, which may be a key.
std::optional<std::string> FindUnknownArgument(std::span<const Command> commands,
                                               std::span<const std::string> arguments);

}  // namespace weft
