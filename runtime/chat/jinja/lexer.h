#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/chat/jinja/value.h"

namespace weft::jinja {

struct Token {
  enum class Kind { kText, kPrintBegin, kTagBegin, kClose, kName, kSymbol, kLiteral, kEnd };

  Kind kind;
  int line;
  std::string text;
  Value value;  // Of a literal.
};

// White space is treated as with Jinja's trim_blocks and lstrip_blocks, and comments are dropped.
// `source` must be valid UTF-8. `line` follows along, so that it tells where an error lies.
std::vector<Token> Tokenize(std::string_view source, int& line);

}  // namespace weft::jinja
