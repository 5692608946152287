#include "server/log/log.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "nlohmann/json.hpp"
#include "spdlog/sinks/stdout_sinks.h"
#include "spdlog/spdlog.h"

namespace weft {
namespace {

// Gives a JSON string, all in printable ASCII.
std::string Quote(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', /*ensure_ascii=*/true,
                                   nlohmann::json::error_handler_t::replace);
}

std::string JsonValue(const Field& field) {
  if (const auto* text = std::get_if<std::string>(&field.value)) return Quote(*text);
  if (const auto* whole = std::get_if<int64_t>(&field.value)) return absl::StrCat(*whole);
  const double number = std::get<double>(field.value);
  return std::isfinite(number) ? absl::StrFormat("%.3f", number) : "null";
}

std::string TextValue(const Field& field) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("-_.:/@").find(c) != std::string_view::npos;
  };
  const auto* text = std::get_if<std::string>(&field.value);
  return text && !text->empty() && std::ranges::all_of(*text, is_plain) ? *text : JsonValue(field);
}

std::string EscapeControls(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (absl::ascii_iscntrl(c)) {
      absl::StrAppendFormat(&escaped, "\\x%02x", c);
    } else {
      escaped += c;
    }
  }
  return escaped;
}

// spdlog carries only a string, and formats it on the thread that logs. So Log leaves its fields
// here for the formatter.
thread_local const Fields* fields_being_logged = nullptr;

class LineFormatter final : public spdlog::formatter {
 public:
  explicit LineFormatter(LogFormat format) : format_(format) {}

  void format(const spdlog::details::log_msg& event, spdlog::memory_buf_t& out) override {
    const std::string line = Line(event) + "\n";
    out.append(line.data(), line.data() + line.size());
  }

  std::unique_ptr<spdlog::formatter> clone() const override {
    return std::make_unique<LineFormatter>(format_);
  }

 private:
  std::string Line(const spdlog::details::log_msg& event) const {
    const std::string time =
        absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::FromChrono(event.time), absl::UTCTimeZone());
    const auto level_name = spdlog::level::to_string_view(event.level);
    const std::string level(level_name.data(), level_name.size());
    const std::string message(event.payload.data(), event.payload.size());
    Fields fields = fields_being_logged ? *fields_being_logged : Fields();

    if (format_ == LogFormat::kJson) {
      fields.insert(fields.begin(), {{"time", time}, {"level", level}, {"message", message}});
      return ToJson(fields);
    }
    std::string line = format_ == LogFormat::kText ? absl::StrCat(time, " ", level, " ") : "weft: ";
    line += EscapeControls(message);
    for (const Field& field : fields) {
      absl::StrAppend(&line, " ", std::string(field.name), "=", TextValue(field));
    }
    return line;
  }

  LogFormat format_;
};

spdlog::level::level_enum ToSpdlog(LogLevel level) {
  constexpr spdlog::level::level_enum kLevels[] = {spdlog::level::debug, spdlog::level::info,
                                                   spdlog::level::warn, spdlog::level::err};
  return kLevels[static_cast<int>(level)];
}

}  // namespace

void ConfigureLogging(LogFormat format, LogLevel level) {
  auto logger =
      std::make_shared<spdlog::logger>("weft", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger->set_formatter(std::make_unique<LineFormatter>(format));
  logger->set_level(ToSpdlog(level));
  spdlog::set_default_logger(std::move(logger));
}

void Log(LogLevel level, std::string_view message, const Fields& fields) {
  fields_being_logged = &fields;
  spdlog::default_logger_raw()->log(ToSpdlog(level),
                                    spdlog::string_view_t(message.data(), message.size()));
  fields_being_logged = nullptr;
}

std::string ToJson(const Fields& fields) {
  std::string members;
  for (const Field& field : fields) {
    absl::StrAppend(&members, members.empty() ? "" : ",", Quote(field.name), ":", JsonValue(field));
  }
  return absl::StrCat("{", members, "}");
}

}  // namespace weft
