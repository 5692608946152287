#include "runtime/chat/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>

#include "runtime/base/utf8.h"

namespace weft::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

bool IsStripped(std::string_view character, std::optional<std::string_view> characters) {
  return characters ? characters->find(character) != kNowhere : IsSpace(FirstChar(character).code);
}

void AddPart(List& parts, std::string_view text, Budget& budget) {
  budget.Items(1);
  parts.push_back(Value::String(text));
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

Value Strip(std::string_view text, const Value& characters, bool left, bool right, Budget& budget) {
  std::optional<std::string_view> set;
  if (!characters.is_absent()) set = characters.text();
  budget.Bytes(text.size(), set ? set->size() / 16 : 0);
  if (left) text = StripLeft(text, set);
  if (right) text = StripRight(text, set);
  return Value::String(text);
}

List Split(std::string_view text, const Value& separator, int64_t count, Budget& budget) {
  List parts;
  if (separator.is_absent()) {
    for (text = StripLeft(text); !text.empty(); text = StripLeft(text)) {
      size_t end = parts.size() == count ? text.size() : 0;
      while (end < text.size() && !IsSpace(FirstChar(text.substr(end)).code)) {
        end += FirstChar(text.substr(end)).size;
      }
      AddPart(parts, text.substr(0, end), budget);
      text.remove_prefix(end);
    }
    return parts;
  }
  const std::string_view mark = Separator(separator);
  for (size_t at = 0; parts.size() != count && (at = FindText(text, mark)) != kNowhere;) {
    AddPart(parts, text.substr(0, at), budget);
    text.remove_prefix(at + mark.size());
  }
  AddPart(parts, text, budget);
  return parts;
}

List SplitFromRight(std::string_view text, const Value& separator, int64_t count, Budget& budget) {
  const auto reversed = [](std::string_view forward) {
    std::string result;
    for (; !forward.empty(); forward.remove_suffix(LastChar(forward).size)) {
      AppendUtf8(LastChar(forward).code, result);
    }
    return Value::String(result);
  };
  const Value mark = separator.is_absent() ? separator : reversed(separator.text());
  List parts = Split(reversed(text).text(), mark, count, budget);
  std::ranges::reverse(parts);
  for (Value& part : parts) part = reversed(part.text());
  return parts;
}

Value Replace(std::string_view text, std::string_view from, std::string_view to, int64_t count,
              Budget& budget) {
  std::string result;
  for (int64_t done = 0; done != count; ++done) {
    const size_t at = FindText(text, from);
    if (at == kNowhere) break;
    budget.Append(result, text.substr(0, at));
    budget.Append(result, to);
    text.remove_prefix(at + from.size());
    if (from.empty()) {  // It is found between any two characters.
      if (text.empty()) break;
      budget.Append(result, text.substr(0, FirstChar(text).size));
      text.remove_prefix(FirstChar(text).size);
    }
  }
  budget.Append(result, text);
  return Value::String(result);
}

Value ChangeCase(std::string_view text, Case wanted, Budget& budget) {
  budget.Bytes(text.size(), 4);
  std::string result;
  for (bool word_start = true; !text.empty();) {
    const auto [code, size] = FirstChar(text);
    text.remove_prefix(size);
    const bool upper = wanted == Case::kUpper || (word_start && wanted != Case::kLower);
    if (upper && code == U'ß') {
      result += wanted == Case::kUpper || wanted == Case::kJinjaTitle ? "SS" : "Ss";
    } else {
      AppendUtf8(upper ? utf8proc_toupper(code) : utf8proc_tolower(code), result);
    }
    word_start = EndsWord(code, wanted);
  }
  return Value::String(result);
}

}  // namespace weft::jinja
