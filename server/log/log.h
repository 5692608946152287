// The server's log: spdlog's default logger, on standard error, one line an event.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace weft {

enum class LogLevel { kDebug, kInfo, kWarning, kError };

enum class LogFormat {
  kPlain,  // "weft: message", for the commands that a person watches.
  kText,
  kJson,
};

struct Field {
  std::string_view name;
  std::variant<std::string, int64_t, double> value;
};
using Fields = std::vector<Field>;

// Also shapes what runtime/ logs. Call it before other threads start.
void ConfigureLogging(LogFormat format, LogLevel level);

// Whatever bytes the message and the values hold, they stay within their line and their field.
void Log(LogLevel level, std::string_view message, const Fields& fields = {});

// One JSON object, on one line.
std::string ToJson(const Fields& fields);

}  // namespace weft
