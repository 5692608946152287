#include "runtime/chat/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "runtime/base/utf8.h"

namespace weft::jinja {
namespace {

bool IsStripped(std::string_view character, std::optional<std::string_view> characters) {
  return characters ? characters->find(character) != kNowhere : IsSpace(FirstChar(character).code);
}

std::string_view HtmlEntity(char character) {
  switch (character) {
    case '&':
      return "&amp;";
    case '<':
      return "&lt;";
    case '>':
      return "&gt;";
    case '"':
      return "&#34;";
    default:
      return "&#39;";
  }
}

Value Reversed(const Value& string) {
  MarkedText result;
  for (std::string_view rest = string.text(); !rest.empty();) {
    const size_t size = LastChar(rest).size;
    result.Append(string.marked(), rest.substr(rest.size() - size));
    rest.remove_suffix(size);
  }
  return Value::String(std::move(result)).AsMarkup(string.is_markup());
}

std::string_view Separator(const Value& separator) {
  if (separator.text().empty()) throw Error("the separator is empty");
  return separator.text();
}

bool EndsWord(char32_t code, Case wanted) {
  if (wanted == Case::kJinjaTitle) {
    return IsSpace(code) || std::u32string_view(U"-([{<").find(code) != kNowhere;
  }
  const utf8proc_category_t category = utf8proc_category(code);
  return wanted == Case::kTitle &&
         (category < UTF8PROC_CATEGORY_LU || category > UTF8PROC_CATEGORY_LT);
}

}  // namespace

bool IsSpace(char32_t code) { return IsWhiteSpace(code) || (code >= 0x1C && code <= 0x1F); }

size_t CountCharacters(std::string_view text) {
  return text.size() - std::ranges::count_if(text, IsContinuationByte);
}

size_t FindText(std::string_view text, std::string_view needle, size_t from) {
  if (needle.empty()) return from;
  if (from >= text.size()) return kNowhere;
  const void* found = memmem(&text[from], text.size() - from, needle.data(), needle.size());
  return found == nullptr ? kNowhere : static_cast<const char*>(found) - text.data();
}

std::string_view StripLeft(std::string_view text, std::optional<std::string_view> characters) {
  while (!text.empty()) {
    const size_t size = FirstChar(text).size;
    if (!IsStripped(text.substr(0, size), characters)) break;
    text.remove_prefix(size);
  }
  return text;
}

std::string_view StripRight(std::string_view text, std::optional<std::string_view> characters) {
  while (!text.empty()) {
    const size_t size = LastChar(text).size;
    if (!IsStripped(text.substr(text.size() - size), characters)) break;
    text.remove_suffix(size);
  }
  return text;
}

Value Strip(const Value& string, const Value& characters, bool left, bool right, Budget& budget) {
  std::string_view text = string.text();
  std::optional<std::string_view> set;
  if (!characters.is_absent()) set = characters.text();
  budget.Bytes(text.size(), set ? set->size() / 16 : 0);
  if (left) text = StripLeft(text, set);
  if (right) text = StripRight(text, set);
  return string.Part(text);
}

List Split(const Value& string, const Value& separator, int64_t count, Budget& budget) {
  std::string_view text = string.text();
  List parts;
  const auto add = [&](std::string_view part) {
    budget.Items(1);
    parts.push_back(string.Part(part));
  };
  if (separator.is_absent()) {
    for (text = StripLeft(text); !text.empty(); text = StripLeft(text)) {
      size_t end = parts.size() == count ? text.size() : 0;
      while (end < text.size() && !IsSpace(FirstChar(text.substr(end)).code)) {
        end += FirstChar(text.substr(end)).size;
      }
      add(text.substr(0, end));
      text.remove_prefix(end);
    }
    return parts;
  }
  const std::string_view mark = Separator(separator);
  for (size_t at = 0; parts.size() != count && (at = FindText(text, mark)) != kNowhere;) {
    add(text.substr(0, at));
    text.remove_prefix(at + mark.size());
  }
  add(text);
  return parts;
}

List SplitFromRight(const Value& string, const Value& separator, int64_t count, Budget& budget) {
  const Value mark = separator.is_absent() ? separator : Reversed(separator);
  List parts = Split(Reversed(string), mark, count, budget);
  std::ranges::reverse(parts);
  for (Value& part : parts) part = Reversed(part);
  return parts;
}

Value Replace(const Value& string, std::string_view from, const Value& to, int64_t count,
              Budget& budget) {
  const Value replacement = string.is_markup() ? Escape(to, budget) : to;
  const MarkedText& inserted = replacement.marked();
  std::string_view text = string.text();
  MarkedText result;
  for (int64_t done = 0; done != count; ++done) {
    const size_t at = FindText(text, from);
    if (at == kNowhere) break;
    budget.Append(result, string.marked(), text.substr(0, at));
    budget.Append(result, inserted);
    text.remove_prefix(at + from.size());
    if (from.empty()) {  // It is found between any two characters.
      if (text.empty()) break;
      budget.Append(result, string.marked(), text.substr(0, FirstChar(text).size));
      text.remove_prefix(FirstChar(text).size);
    }
  }
  budget.Append(result, string.marked(), text);
  return Value::String(std::move(result)).AsMarkup(string.is_markup());
}

Value ChangeCase(const Value& string, Case wanted, Budget& budget) {
  std::string_view text = string.text();
  budget.Bytes(text.size(), 4);
  MarkedText result;
  for (bool word_start = true; !text.empty();) {
    const auto [code, size] = FirstChar(text);
    const bool upper = wanted == Case::kUpper || (word_start && wanted != Case::kLower);
    std::string changed;
    if (upper && code == U'ß') {
      changed = wanted == Case::kUpper || wanted == Case::kJinjaTitle ? "SS" : "Ss";
    } else {
      AppendUtf8(upper ? utf8proc_toupper(code) : utf8proc_tolower(code), changed);
    }
    result.Append(changed, string.marked().TrustOf(text.substr(0, size)));
    text.remove_prefix(size);
    word_start = EndsWord(code, wanted);
  }
  return Value::String(std::move(result)).AsMarkup(string.is_markup());
}

Value Escape(const Value& string, Budget& budget) {
  if (string.is_markup()) return string;
  const MarkedText& source = string.marked();
  std::string_view text = source.bytes();
  MarkedText result;
  for (size_t at = 0; (at = text.find_first_of("&<>\"'")) != kNowhere; text.remove_prefix(at + 1)) {
    budget.Append(result, source, text.substr(0, at));
    budget.Append(result, HtmlEntity(text[at]), source.TrustOf(text.substr(at, 1)));
  }
  budget.Append(result, source, text);
  return Value::String(std::move(result)).AsMarkup(true);
}

}  // namespace weft::jinja
