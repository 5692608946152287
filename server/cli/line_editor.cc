#include "server/cli/line_editor.h"

#include <histedit.h>
#include <unistd.h>

#include <clocale>
#include <cstdio>
#include <string_view>

#include "absl/strings/ascii.h"
#include "server/cli/keyboard.h"

namespace weft {
namespace {

// What libedit's callbacks share during one Read.
struct Reading {
  const char* prompt;
  Keyboard keyboard = {};
  bool marks_pastes = false;
  bool is_interrupted = false;

  static Reading& Of(EditLine* editor) {
    Reading* reading = nullptr;
    el_get(editor, EL_CLIENTDATA, &reading);
    return *reading;
  }

  // Has the terminal put what is pasted between \e[200~ and \e[201~.
  void MarkPastes(bool on) {
    if (marks_pastes != on && isatty(STDERR_FILENO))
      std::fputs(on ? "\33[?2004h" : "\33[?2004l", stderr);
    marks_pastes = on;
  }
};

// In place of libedit's own, which can miss a Ctrl-C and passes signals on to the process group.
int ReadKey(EditLine* editor, wchar_t* key) {
  for (Reading& reading = Reading::Of(editor); !reading.is_interrupted;) {
    reading.MarkPastes(true);
    const auto [character, signal] = reading.keyboard.Next();
    *key = character;
    if (signal == 0) return character == 0 ? 0 : 1;
    if (signal == SIGINT) {
      reading.is_interrupted = true;
    } else if (signal == SIGWINCH) {
      el_resize(editor);
    } else {
      reading.MarkPastes(false);
      el_set(editor, EL_PREP_TERM, 0);
      reading.keyboard.PassOn(signal);
      el_set(editor, EL_PREP_TERM, 1);
      el_set(editor, EL_REFRESH);
    }
  }
  return 0;
}

unsigned char InsertPaste(EditLine* editor, int /*key*/) {
  constexpr std::wstring_view kEnd = L"\33[201~";
  std::wstring text;
  for (wchar_t key = 0, last = 0; !text.ends_with(kEnd); last = key) {
    if (ReadKey(editor, &key) != 1) return CC_EOF;
    if (key != '\n' || last != '\r') text += key == '\r' ? L'\n' : key;
  }
  text.resize(text.size() - kEnd.size());
  el_winsertstr(editor, text.c_str());
  return CC_REFRESH;
}

}  // namespace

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
  el_set(editor, EL_HIST, history, history_.get());
  el_set(editor, EL_GETCFN, ReadKey);
  el_set(editor, EL_PROMPT, +[](EditLine* asking) { return Reading::Of(asking).prompt; });
  el_wset(editor, EL_ADDFN, L"insert-paste", L"Insert what is pasted", InsertPaste);
  el_set(editor, EL_BIND, "\\e[200~", "insert-paste", nullptr);
  el_set(editor, EL_BIND, "^I", "ed-insert", nullptr);
  // As in a shell.
  el_set(editor, EL_BIND, "^R", "em-inc-search-prev", nullptr);
  el_set(editor, EL_BIND, "^W", "ed-delete-prev-word", nullptr);
  el_set(editor, EL_BIND, "\\e[3~", "ed-delete-next-char", nullptr);
  el_source(editor, nullptr);
}

absl::StatusOr<std::optional<std::string>> LineEditor::Read(const char* prompt) {
  Reading reading{prompt};
  el_set(editor_.get(), EL_CLIENTDATA, &reading);
  int count = 0;
  const char* typed = el_gets(editor_.get(), &count);
  reading.MarkPastes(false);
  if (typed == nullptr || reading.is_interrupted) {
    std::fputc('\n', stderr);
    if (reading.is_interrupted) return absl::CancelledError();
    return std::nullopt;
  }
  std::string line(absl::StripTrailingAsciiWhitespace(typed));
  HistEvent event;
  if (!line.empty()) history(history_.get(), &event, H_ENTER, line.c_str());
  return line;
}

}  // namespace weft
