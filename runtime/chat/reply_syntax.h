// The ways in which models write reasoning and tool calls, as data. The same rows tell the parser
// what to look for, and the grammar what to allow.
#pragma once

#include <span>
#include <string_view>
#include <vector>

namespace weft {

// The ways to write one marker, the usual one first.
using Spellings = std::vector<std::string_view>;

struct ReasoningSyntax {
  std::string_view sign;  // What the source of a template with this syntax holds.
  std::string_view open;
  std::string_view close;
  int newlines_after = 0;  // That templates put between `close` and the answer, at most.
  Spellings answer_marks;  // Stand around an answer, and are no part of it.
  // Whether every part of a reply names its channel. Otherwise `answer_marks` count only after
  // reasoning, and a prompt that ends with `close` turns reasoning off.
  bool has_channels = false;
};

enum class ArgumentStyle { kJson, kQwen, kGlm, kDeepSeek, kGemma, kPython };

// A run of calls is written as
//
//   open before_name CALL (next CALL)* close, where CALL is NAME after_name ARGUMENTS
//   after_arguments
//
// In all but `open`, a space or a newline stands for a little white space or none, and # for a
// character of an id.
struct CallSyntax {
  Spellings open;
  Spellings before_name = {""};
  Spellings after_name = {""};
  ArgumentStyle style = ArgumentStyle::kJson;
  Spellings after_arguments = {""};
  Spellings next;  // None if each call is a run of its own.
  Spellings close = {""};
  // Whether `open` may also be ordinary text, so that only a tool's name after it makes a call.
  bool is_bare = false;
};

struct CallFormat {
  std::vector<CallSyntax> syntaxes;  // A model may write any. Its template writes the first.
  // For templates that show tools but never write a call: what their prompts hold.
  std::string_view hint;
};

std::span<const ReasoningSyntax> ReasoningSyntaxes();

// In the order in which to try them.
std::span<const CallFormat> CallFormats();

}  // namespace weft
