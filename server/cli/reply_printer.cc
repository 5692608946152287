#include "server/cli/reply_printer.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "absl/strings/str_format.h"
#include "runtime/base/utf8.h"

namespace weft {
namespace {

// With them, a reply could rewrite the screen or the clipboard.
std::string WithoutControls(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto [code, size] = FirstChar(text);
    const bool is_control = code < ' ' || (code >= 0x7F && code < 0xA0);
    if (!is_control || code == '\n' || code == '\t') {
      shown += text.substr(0, size);
    } else if (code != '\r') {
      absl::StrAppendFormat(&shown, "\\x%02x", static_cast<int>(code));
    }
    text.remove_prefix(size);
  }
  return shown;
}

void Write(std::FILE* stream, const std::string& text, bool is_dim = false) {
  std::string shown = text;
  if (isatty(fileno(stream))) {
    shown = WithoutControls(text);
    const char* no_color = std::getenv("NO_COLOR");
    if (is_dim && (no_color == nullptr || *no_color == '\0')) shown = "\x1b[2m" + shown + "\x1b[0m";
  }
  std::fwrite(shown.data(), 1, shown.size(), stream);
  std::fflush(stream);
}

}  // namespace

void ReplyPrinter::Print(const std::string& reasoning, const std::string& text) {
  if (!reasoning.empty()) {
    const bool is_first = !std::exchange(is_reasoning_, true);
    Write(stderr, is_first && isatty(STDERR_FILENO) ? "Reasoning:\n" + reasoning : reasoning, true);
  }
  if (text.empty()) return;
  EndReasoning();
  Write(stdout, text);
  has_text_ = true;
}

void ReplyPrinter::End(bool is_whole) {
  EndReasoning();
  if (is_whole || has_text_) Write(stdout, "\n");
}

void ReplyPrinter::EndReasoning() {
  if (std::exchange(is_reasoning_, false)) Write(stderr, "\n\n");
}

}  // namespace weft
