#pragma once

#include <string>

namespace weft {

// Prints one reply, piece by piece. Reasoning goes to standard error, so that a pipe gets only the
// answer. A terminal shows it dimmed, and is sent none of the model's control characters.
class ReplyPrinter {
 public:
  void Print(const std::string& reasoning, const std::string& text);
  // A reply that failed before it began leaves no empty line.
  void End(bool is_whole);

 private:
  void EndReasoning();

  bool is_reasoning_ = false;
  bool has_text_ = false;
};

}  // namespace weft
