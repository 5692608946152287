// spdlog's default logger, without its headers, which are slow to compile.
#pragma once

#include <string_view>

namespace weft {

void LogInfo(std::string_view message);
void LogWarning(std::string_view message);

}  // namespace weft
