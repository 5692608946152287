#pragma once

#include <optional>
#include <string>

#include "runtime/chat/jinja/budget.h"
#include "runtime/chat/jinja/value.h"

namespace weft::jinja {

// Python's str(). An undefined value gives nothing. A number alone is trusted, as a template may
// count its way through special tokens. In a list or a dict, only strings keep their marks.
void AppendText(const Value& value, MarkedText& out, Budget& budget);
Value ToText(const Value& value, Budget& budget);

// Python's repr().
Value ToRepr(const Value& value, Budget& budget);

// The arguments of Python's json.dumps().
struct JsonStyle {
  bool ensure_ascii = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
  bool sort_keys = false;
};
Value ToJson(const Value& value, const JsonStyle& style, Budget& budget);

}  // namespace weft::jinja
