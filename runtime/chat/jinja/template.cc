#include "runtime/chat/jinja/template.h"

#include <string>

#include "runtime/base/utf8.h"
#include "runtime/chat/jinja/budget.h"
#include "runtime/chat/jinja/interpreter.h"
#include "runtime/chat/jinja/parser.h"

namespace weft::jinja {
namespace {

constexpr size_t kMaxSourceBytes = 1 << 20;

// A message may quote a request, and must still fit a reply's headers.
absl::Status Failure(std::string_view message, const std::string& suffix = "") {
  std::string text;
  Utf8Assembler().Append(message.substr(0, 500), text);
  return absl::InvalidArgumentError(text + suffix);
}

absl::Status Failure(const Error& error, int line) {
  return Failure(error.what(), " (line " + std::to_string(line) + ")");
}

}  // namespace

absl::StatusOr<Template> Template::Compile(std::string_view source) {
  if (source.size() > kMaxSourceBytes) return Failure("it is over 1 MiB long");
  if (source.starts_with("\xFF\xFE") || source.starts_with("\xFE\xFF")) {
    return Failure("it is UTF-16; a template must be UTF-8");
  }
  if (source.starts_with(kByteOrderMark)) source.remove_prefix(kByteOrderMark.size());
  if (FindInvalidUtf8(source)) return Failure("it is not valid UTF-8");
  int line = 1;
  try {
    Template result;
    result.body_ = Parse(source, line);
    return result;
  } catch (const Error& error) {
    return Failure(error, line);
  }
}

absl::StatusOr<MarkedText> Template::Render(const Dict& variables, int64_t time) const {
  int line = 1;
  try {
    return Interpret(body_, variables, time, line);
  } catch (const Error& error) {
    return Failure(error, line);
  }
}

}  // namespace weft::jinja
