// Python's string operations, on valid UTF-8. Those that make strings keep the marks of the bytes
// that they copy, and make markup of markup.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/chat/jinja/budget.h"
#include "runtime/chat/jinja/value.h"

namespace weft::jinja {

inline constexpr size_t kNowhere = std::string_view::npos;

bool IsSpace(char32_t code);
size_t CountCharacters(std::string_view text);

// In linear time, whatever the two hold.
size_t FindText(std::string_view text, std::string_view needle, size_t from = 0);

// Without `characters`, these strip white space.
std::string_view StripLeft(std::string_view text, std::optional<std::string_view> characters = {});
std::string_view StripRight(std::string_view text, std::optional<std::string_view> characters = {});

// str.strip and its one-sided kin. An absent `characters` means white space.
Value Strip(const Value& string, const Value& characters, bool left, bool right, Budget& budget);

// A negative `count` sets no limit. An absent `separator` means runs of white space.
List Split(const Value& string, const Value& separator, int64_t count, Budget& budget);
List SplitFromRight(const Value& string, const Value& separator, int64_t count, Budget& budget);
Value Replace(const Value& string, std::string_view from, const Value& to, int64_t count,
              Budget& budget);

// kTitle starts a word after anything but a letter, as Python does. kJinjaTitle starts one only
// after white space, a hyphen or an opening bracket.
enum class Case { kLower, kUpper, kCapitalized, kTitle, kJinjaTitle };
Value ChangeCase(const Value& string, Case wanted, Budget& budget);

// Markup stays as it is. Any other string becomes markup, with its HTML characters escaped.
Value Escape(const Value& string, Budget& budget);

}  // namespace weft::jinja
