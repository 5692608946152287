#include "server/cli/line_editor.h"

#include <histedit.h>

#include <clocale>
#include <cstdio>

#include "absl/strings/ascii.h"
#include "server/cli/interruption.h"

namespace weft {

LineEditor::LineEditor() {
  constexpr int kLinesOfHistory = 1000;
  // In any other locale, libedit would drop what is not ASCII.
  std::setlocale(LC_CTYPE, "C.UTF-8");
  history_.reset(history_init(), history_end);
  HistEvent event;
  history(history_.get(), &event, H_SETSIZE, kLinesOfHistory);
  history(history_.get(), &event, H_SETUNIQUE, 1);

  editor_.reset(el_init("weft", stdin, stderr, stderr), el_end);
  EditLine* editor = editor_.get();
  el_set(editor, EL_EDITOR, "emacs");
  el_set(editor, EL_SIGNAL, 1);  // So that a signal leaves the terminal as it was.
  el_set(editor, EL_HIST, history, history_.get());
  el_set(editor, EL_CLIENTDATA, &prompt_);
  el_set(
      editor, EL_PROMPT, +[](EditLine* asking) {
        const char** prompt = nullptr;
        el_get(asking, EL_CLIENTDATA, &prompt);
        return *prompt;
      });
  // As in a shell.
  el_set(editor, EL_BIND, "^R", "em-inc-search-prev", nullptr);
  el_set(editor, EL_BIND, "^W", "ed-delete-prev-word", nullptr);
  el_set(editor, EL_BIND, "\\e[3~", "ed-delete-next-char", nullptr);
  el_source(editor, nullptr);
}

absl::StatusOr<std::optional<std::string>> LineEditor::Read(const char* prompt) {
  prompt_ = prompt;
  const Interruption interruption;
  int count = 0;
  const char* typed = el_gets(editor_.get(), &count);
  if (typed == nullptr) {
    std::fputc('\n', stderr);
    if (interruption.has_come()) return absl::CancelledError();
    return std::nullopt;
  }
  std::string line(absl::StripTrailingAsciiWhitespace(typed));
  HistEvent event;
  if (!line.empty()) history(history_.get(), &event, H_ENTER, line.c_str());
  return line;
}

}  // namespace weft
