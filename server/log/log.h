// The server's log: spdlog's default logger, on standard error, one line an event.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace weft {

enum class LogLevel { kDebug, kInfo, kWarning, kError };

enum class LogFormat { kText, kJson };

struct Field {
  std::string_view name;
  std::variant<std::string, int64_t, double> value;
};
using Fields = std::vector<Field>;

// These two also shape what runtime/ logs. Call them before other threads start.
// "weft: message", written at once, for the commands that a person watches.
void StartCommandLog(LogLevel level = LogLevel::kInfo);
// Written in the background. While its reader does not keep up, lines are dropped and counted.
void StartServerLog(LogFormat format, LogLevel level);

// Gives the server's log up to a second to be written. Call it before the process exits.
void FlushLog();
int64_t DroppedLogLines();

// Whatever bytes the message and the values hold, they stay within their line and their field.
void Log(LogLevel level, std::string_view message, const Fields& fields = {});

// One JSON object, on one line.
std::string ToJson(const Fields& fields);

}  // namespace weft
