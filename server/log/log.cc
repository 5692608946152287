#include "server/log/log.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "nlohmann/json.hpp"
#include "server/log/line_writer.h"
#include "spdlog/sinks/base_sink.h"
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
  // With no format, a line is a command's.
  explicit LineFormatter(std::optional<LogFormat> format) : format_(format) {}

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

  std::optional<LogFormat> format_;
};

// Never destroyed, unlike spdlog's registry, since two threads may log while the process exits.
std::shared_ptr<spdlog::logger>& Logger() {
  static auto* const logger = new std::shared_ptr<spdlog::logger>(spdlog::default_logger());
  return *logger;
}

LineWriter* server_writer = nullptr;  // Set once, before other threads start.

class ServerSink final : public spdlog::sinks::base_sink<std::mutex> {
  void sink_it_(const spdlog::details::log_msg& event) override {
    spdlog::memory_buf_t line;
    formatter_->format(event, line);
    server_writer->Add({line.data(), line.size()});
  }

  void flush_() override {}
};

spdlog::level::level_enum ToSpdlog(LogLevel level) {
  constexpr spdlog::level::level_enum kLevels[] = {spdlog::level::debug, spdlog::level::info,
                                                   spdlog::level::warn, spdlog::level::err};
  return kLevels[static_cast<int>(level)];
}

void Install(spdlog::sink_ptr sink, std::optional<LogFormat> format, LogLevel level) {
  auto logger = std::make_shared<spdlog::logger>("weft", std::move(sink));
  logger->set_formatter(std::make_unique<LineFormatter>(format));
  logger->set_level(ToSpdlog(level));
  Logger() = logger;
  spdlog::set_default_logger(std::move(logger));
}

}  // namespace

void StartCommandLog(LogLevel level) {
  Install(std::make_shared<spdlog::sinks::stderr_sink_mt>(), std::nullopt, level);
}

void StartServerLog(LogFormat format, LogLevel level) {
  server_writer = new LineWriter(
      [](int64_t lines) { Log(LogLevel::kWarning, "dropped log lines", {{"lines", lines}}); });
  Install(std::make_shared<ServerSink>(), format, level);
}

void FlushLog() {
  if (server_writer) server_writer->Flush(std::chrono::seconds(1));
}

int64_t DroppedLogLines() { return server_writer ? server_writer->dropped() : 0; }

void Log(LogLevel level, std::string_view message, const Fields& fields) {
  fields_being_logged = &fields;
  Logger()->log(ToSpdlog(level), spdlog::string_view_t(message.data(), message.size()));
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
