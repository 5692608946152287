#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"

struct editline;
struct history;

namespace weft {

// Reads lines from a terminal through libedit, with Emacs's keys. What is pasted keeps its tabs and
// line breaks. The history is never saved.
class LineEditor {
 public:
  LineEditor();

  // Gives nothing at Ctrl-D, and CANCELLED at Ctrl-C. `prompt` is a literal.
  absl::StatusOr<std::optional<std::string>> Read(const char* prompt);

 private:
  std::shared_ptr<struct history> history_;
  std::shared_ptr<editline> editor_;
};

}  // namespace weft
