#pragma once

#include <string_view>

namespace weft::gpusim {

// Cuts PTX into words, quoted strings and single marks. A word keeps its dots and its "::", so an
// opcode with its modifiers is one token. Tokens point into the text; the last one is empty.
class Lexer {
 public:
  explicit Lexer(std::string_view text) : rest_(text) { Take(); }

  std::string_view Peek() const { return next_; }
  std::string_view Take();
  bool TakeIf(std::string_view token);
  void Expect(std::string_view token);

  // Takes everything through the `close` that matches an `open` already taken, and returns what lay
  // between them.
  std::string_view TakeEnclosed(std::string_view open, std::string_view close);

 private:
  void SkipSpaceAndComments();

  std::string_view rest_;
  std::string_view next_;
};

}  // namespace weft::gpusim
