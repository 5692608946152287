#include "runtime/chat/jinja/printing.h"

#include <utf8proc.h>

#include <array>
#include <charconv>
#include <cmath>
#include <string_view>
#include <utility>

#include "runtime/base/utf8.h"
#include "runtime/chat/jinja/operators.h"

namespace weft::jinja {
namespace {

using Kind = Value::Kind;

std::string FloatText(double number) {
  if (std::isnan(number)) return "nan";
  const bool plain = number == 0 || (std::abs(number) >= 1e-4 && std::abs(number) < 1e16);
  const auto format = plain ? std::chars_format::fixed : std::chars_format::scientific;
  std::array<char, 32> digits;
  std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), number, format).ptr);
  if (plain && text.find('.') == std::string::npos) text += ".0";
  return text;
}

std::string HexEscape(char letter, char32_t code, int digits) {
  std::string escape = {'\\', letter};
  while (digits-- > 0) escape += "0123456789abcdef"[code >> 4 * digits & 15];
  return escape;
}

// The letter after the backslash, for those that Python and JSON both escape so; otherwise 0.
char ShortEscape(char32_t code, unsigned char quote) {
  if (code == '\\' || code == quote) return static_cast<char>(code);
  return code == '\n' ? 'n' : code == '\r' ? 'r' : code == '\t' ? 't' : '\0';
}

// Empty if the character stands for itself.
std::string PythonEscape(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  if (code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS)) {
    return "";
  }
  if (code < 0x100) return HexEscape('x', code, 2);
  return code < 0x10000 ? HexEscape('u', code, 4) : HexEscape('U', code, 8);
}

std::string JsonEscape(char32_t code, bool ensure_ascii) {
  if (code == '\b') return "\\b";
  if (code == '\f') return "\\f";
  if (code >= ' ' && (code <= '~' || !ensure_ascii)) return "";
  if (code < 0x10000) return HexEscape('u', code, 4);
  code -= 0x10000;
  return HexEscape('u', 0xD800 + (code >> 10), 4) + HexEscape('u', 0xDC00 + (code & 0x3FF), 4);
}

// Writes JSON if given a style, and otherwise Python's repr().
class Printer {
 public:
  Printer(const JsonStyle* json, MarkedText& out, Budget& budget)
      : json_(json), out_(out), budget_(budget) {}

  void Print(const Value& value, int level) {
    budget_.Step();
    switch (value.kind()) {
      case Kind::kNone:
        return Put(json_ ? "null" : "None");
      case Kind::kBool:
        return Put(value.IsTrue() ? (json_ ? "true" : "True") : (json_ ? "false" : "False"));
      case Kind::kInteger:
        return Put(std::to_string(value.integer()));
      case Kind::kFloat:
        return PrintFloat(value.number());
      case Kind::kString:
        if (json_ || !value.is_markup()) return PrintString(value.marked());
        Put("Markup(");
        PrintString(value.marked());
        return Put(")");
      case Kind::kList:
      case Kind::kTuple:
        return PrintList(value.items(), value.kind() == Kind::kTuple && !json_, level);
      case Kind::kDict:
        return PrintDict(value, level);
      default:
        if (json_ || !value.is_undefined()) value.Reject("something that can be written out");
        return Put("Undefined");
    }
  }

 private:
  void Put(std::string_view text) { budget_.Append(out_, text, Trust::kUntrusted); }

  void PrintFloat(double number) {
    if (!json_ || std::isfinite(number)) return Put(FloatText(number));
    Put(std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity");
  }

  void PrintString(const MarkedText& string) {
    std::string_view text = string.bytes();
    const auto has = [&](char c) { return text.find(c) != std::string_view::npos; };
    const char quote = json_ || (has('\'') && !has('"')) ? '"' : '\'';
    Put({&quote, 1});
    while (!text.empty()) {
      const auto [code, size] = FirstChar(text);
      const char letter = ShortEscape(code, quote);
      const std::string escape = letter != '\0' ? std::string{'\\', letter}
                                 : json_        ? JsonEscape(code, json_->ensure_ascii)
                                                : PythonEscape(code);
      const std::string_view character = text.substr(0, size);
      budget_.Append(out_, escape.empty() ? character : escape, string.TrustOf(character));
      text.remove_prefix(size);
    }
    Put({&quote, 1});
  }

  void NewLine(int level) {
    if (!json_ || !json_->indent) return;
    Put("\n");
    for (int i = 0; i < level; ++i) Put(*json_->indent);
  }

  void StartItem(bool first, int level) {
    if (!first) Put(json_ ? std::string_view(json_->item_separator) : ", ");
    NewLine(level + 1);
  }

  void PrintList(const List& items, bool as_tuple, int level) {
    Put(as_tuple ? "(" : "[");
    for (const Value& item : items) {
      StartItem(&item == items.data(), level);
      Print(item, level + 1);
    }
    if (!items.empty()) NewLine(level);
    Put(!as_tuple ? "]" : items.size() == 1 ? ",)" : ")");
  }

  void PrintDict(const Value& dict, int level) {
    List keys = Iterate(dict, budget_).items();
    if (json_ && json_->sort_keys) keys = SortByKeys(keys, keys, /*reverse=*/false, budget_);
    Put("{");
    for (const Value& key : keys) {
      StartItem(&key == keys.data(), level);
      const std::string_view quote = json_ && !key.is_string() ? "\"" : "";
      Put(quote);
      Print(key, level);
      Put(quote);
      Put(json_ ? std::string_view(json_->key_separator) : ": ");
      Print(*dict.dict().Find(key), level + 1);
    }
    if (!keys.empty()) NewLine(level);
    Put("}");
  }

  const JsonStyle* json_;
  MarkedText& out_;
  Budget& budget_;
};

}  // namespace

void AppendText(const Value& value, MarkedText& out, Budget& budget) {
  if (value.is_string()) {
    budget.Append(out, value.marked());
  } else if (value.is_number()) {
    budget.Append(out, ToRepr(value, budget).text(), Trust::kTrusted);
  } else if (!value.is_undefined()) {
    Printer(nullptr, out, budget).Print(value, 0);
  }
}

Value ToText(const Value& value, Budget& budget) {
  if (value.is_string()) return value;
  MarkedText text;
  AppendText(value, text, budget);
  return Value::String(std::move(text));
}

Value ToRepr(const Value& value, Budget& budget) {
  MarkedText text;
  Printer(nullptr, text, budget).Print(value, 0);
  return Value::String(std::move(text));
}

Value ToJson(const Value& value, const JsonStyle& style, Budget& budget) {
  MarkedText text;
  Printer(&style, text, budget).Print(value, 0);
  return Value::String(std::move(text));
}

}  // namespace weft::jinja
