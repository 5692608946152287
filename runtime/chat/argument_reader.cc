#include "runtime/chat/argument_reader.h"

#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "runtime/base/utf8.h"
#include "runtime/chat/value_types.h"

namespace weft {
namespace {

char32_t TakeFirst(SymbolView& text) {
  const char32_t first = text.front();
  text.remove_prefix(1);
  return first;
}

// As part of a JSON string.
void AppendEscaped(SymbolView symbols, std::string& json) {
  const std::string quoted = JsonQuoted(CharactersOf(symbols));
  json.append(quoted, 1, quoted.size() - 2);
}

std::string Trimmed(SymbolView symbols) {
  std::string text = CharactersOf(symbols);
  absl::StripAsciiWhitespace(&text);
  return text;
}

// Reads a JSON object or list, or what differs from one only in having bare keys and other quotes.
class BracketReader final : public ArgumentReader {
 public:
  explicit BracketReader(const ArgumentMarkers& markers) : markers_(markers) {}

  bool Read(SymbolView& text, std::string& json) override {
    // Python's parenthesis came with the tool's name.
    if (open_.empty() && markers_.style == ArgumentStyle::kPython) ReadStructure('{', json);
    while (!text.empty()) {
      const bool may_quote = place_ == Place::kOutside || place_ == Place::kRawString;
      const Match quote = may_quote ? markers_.quote.AtStartOf(text) : Match();
      if (quote.undecided()) return false;
      if (quote.found()) {
        text.remove_prefix(quote.length);
        json += '"';
        place_ = place_ == Place::kOutside ? Place::kRawString : Place::kOutside;
        awaits_key_ = false;
      } else if (const char32_t symbol = TakeFirst(text); IsCharacter(symbol)) {
        ReadCharacter(symbol, json);
        if (open_.empty() && !IsBlank(symbol)) return true;
      }
    }
    return false;
  }

 private:
  enum class Place { kOutside, kBareKey, kString, kEscape, kRawString };

  void ReadCharacter(char32_t character, std::string& json) {
    switch (place_) {
      case Place::kOutside:
        return ReadStructure(character, json);
      case Place::kRawString:
        return AppendEscaped({&character, 1}, json);
      case Place::kBareKey:
        if (character == (markers_.style == ArgumentStyle::kPython ? U'=' : U':')) {
          json += JsonQuoted(Trimmed(std::exchange(key_, {}))) + ':';
          place_ = Place::kOutside;
        } else {
          key_ += character;
        }
        return;
      case Place::kString:
        if (character == '\\') place_ = Place::kEscape;
        if (character == '"') place_ = Place::kOutside;
        return AppendUtf8(character, json);
      case Place::kEscape:
        place_ = Place::kString;
        return AppendUtf8(character, json);
    }
  }

  void ReadStructure(char32_t character, std::string& json) {
    if (IsBlank(character)) {
      if (!open_.empty()) AppendUtf8(character, json);
      return;
    }
    const bool awaited_key = std::exchange(awaits_key_, false);
    if (character == '{' || character == '[') {
      open_ += static_cast<char>(character);
      awaits_key_ = character == '{';
    } else if (open_.empty()) {
      json += "{}";
      return;
    } else if (character == '}' || character == ']' || character == ')') {
      character = open_.back() == '{' ? '}' : ']';
      open_.pop_back();
    } else if (character == ',') {
      awaits_key_ = open_.back() == '{';
    } else if (character == '"') {
      place_ = Place::kString;
    } else if (awaited_key) {
      place_ = Place::kBareKey;
      key_ = character;
      return;
    }
    AppendUtf8(character, json);
  }

  const ArgumentMarkers& markers_;
  Place place_ = Place::kOutside;
  std::string open_;  // The brackets that have not been closed.
  bool awaits_key_ = false;
  Symbols key_;
};

// `value` as JSON of one of `types` other than string, if it is that.
std::optional<std::string> AsTypedJson(std::string value, ValueTypes types) {
  // Templates print these as Python does, and so models do.
  if (value == "True") value = "true";
  if (value == "False") value = "false";
  if (value == "None") value = "null";
  const absl::StatusOr<JsonNode> parsed = ParseJson(value, JsonDialect::kStrict);
  // A parser also ends at a zero byte, and starts after a byte-order mark.
  if (!parsed.ok() || value.find('\0') != std::string::npos || value.starts_with(kByteOrderMark)) {
    return std::nullopt;
  }
  const bool fits = types.HasAny(ValueTypes::Of(*parsed).bits & ~ValueTypes::kString);
  return fits || !types.HasAny(ValueTypes::kString) ? std::optional(value) : std::nullopt;
}

// Reads members between tags. A value streams as soon as its type is certain.
class TaggedReader final : public ArgumentReader {
 public:
  TaggedReader(const ArgumentMarkers& markers, const JsonNode& schema)
      : markers_(markers), schema_(schema) {}

  bool Read(SymbolView& text, std::string& json) override {
    while (!text.empty() && place_ != Place::kEnd && Step(text, json)) {
    }
    return place_ == Place::kEnd;
  }

 private:
  enum class Place { kBetween, kKey, kUntypedValue, kString, kBrackets, kAfterBrackets, kEnd };

  // No number, boolean or null is longer, so a value that may be a string is one from here on.
  static constexpr size_t kLongestScalar = 40;

  // False if it needs more text.
  bool Step(SymbolView& text, std::string& json) {
    if (place_ == Place::kBetween) return ReadBetween(text, json);
    if (place_ == Place::kKey) return ReadKey(text, json);
    if (place_ != Place::kBrackets) return ReadValue(text, json);
    if (!brackets_->Read(text, json)) return false;
    place_ = Place::kAfterBrackets;
    return true;
  }

  bool ReadBetween(SymbolView& text, std::string& json) {
    if (IsBlank(text.front())) {
      text.remove_prefix(1);
      return true;
    }
    const Match open = markers_.key_open.AtStartOf(text);
    if (open.undecided()) return false;
    text.remove_prefix(open.length);
    if (!open.found()) json += has_members_ ? "}" : "{}";
    place_ = open.found() ? Place::kKey : Place::kEnd;
    return true;
  }

  bool ReadKey(SymbolView& text, std::string& json) {
    const Match close = markers_.key_close.AtStartOf(text);
    if (close.undecided()) return false;
    if (!close.found()) {
      held_ += TakeFirst(text);
      return true;
    }
    const std::string key = CharactersOf(std::exchange(held_, {}));
    json += (std::exchange(has_members_, true) ? "," : "{") + JsonQuoted(key) + ":";
    types_ = ValueTypes::OfMember(schema_, key);
    if (markers_.before_string.AtStartOf(text).found()) Prefer(ValueTypes::kString);
    if (markers_.before_other.AtStartOf(text).found()) Prefer(~ValueTypes::kString);
    text.remove_prefix(close.length);
    place_ = Place::kUntypedValue;
    first_ = 0;
    return true;
  }

  void Prefer(unsigned types) {
    if (types_.HasAny(types)) types_.bits &= types;
  }

  bool ReadValue(SymbolView& text, std::string& json) {
    const Match close = markers_.value_close.AtStartOf(text);
    if (close.undecided()) return false;
    if (close.found()) {
      text.remove_prefix(close.length);
      EndValue(json);
    } else if (place_ == Place::kUntypedValue) {
      ReadUntyped(text, json);
    } else {
      if (place_ == Place::kString) AppendEscaped(text.substr(0, 1), json);
      text.remove_prefix(1);
    }
    return true;
  }

  void ReadUntyped(SymbolView& text, std::string& json) {
    if (first_ == 0 && !IsBlank(text.front())) first_ = text.front();
    const bool may_be_brackets = (first_ == '[' && types_.HasAny(ValueTypes::kArray)) ||
                                 (first_ == '{' && types_.HasAny(ValueTypes::kObject));
    const bool may_be_string = types_.HasAny(ValueTypes::kString);
    if (may_be_brackets && !may_be_string) {
      held_.clear();
      brackets_.emplace(markers_);
      place_ = Place::kBrackets;
    } else if (types_.bits == ValueTypes::kString ||
               (may_be_string && !may_be_brackets && held_.size() > kLongestScalar)) {
      json += '"';
      AppendEscaped(std::exchange(held_, {}), json);
      place_ = Place::kString;
    } else {
      held_ += TakeFirst(text);
    }
  }

  void EndValue(std::string& json) {
    if (place_ == Place::kString) json += '"';
    if (place_ == Place::kUntypedValue) {
      json += AsTypedJson(Trimmed(held_), types_).value_or(JsonQuoted(CharactersOf(held_)));
    }
    held_.clear();
    place_ = Place::kBetween;
  }

  const ArgumentMarkers& markers_;
  const JsonNode& schema_;
  Place place_ = Place::kBetween;
  bool has_members_ = false;
  Symbols held_;        // The key, or a value whose type is not certain.
  char32_t first_ = 0;  // Of that value, other than white space.
  ValueTypes types_;
  std::optional<BracketReader> brackets_;
};

}  // namespace

ArgumentMarkers ArgumentMarkers::For(ArgumentStyle style, const Tokenizer* tokenizer) {
  const auto marker = [&](const Spellings& spellings,
                          Marker::Spacing spacing = Marker::Spacing::kExact) {
    Marker both(spellings, spacing, tokenizer);
    both.Add(Marker(spellings, spacing, nullptr));
    return both;
  };
  switch (style) {
    case ArgumentStyle::kQwen:
      // One newline on each side of a value is the template's. Any more are the value's own.
      return {.style = style,
              .key_open = marker({"<parameter="}),
              .key_close = marker({">\n", ">"}),
              .value_close = marker({"\n</parameter>", "</parameter>"})};
    case ArgumentStyle::kGlm:
      return {.style = style,
              .key_open = marker({"<arg_key>"}),
              .key_close = marker({"</arg_key>\n<arg_value>"}, Marker::Spacing::kLoose),
              .value_close = marker({"</arg_value>"})};
    case ArgumentStyle::kDeepSeek:
      return {.style = style,
              .key_open = marker({R"(<｜DSML｜parameter name=")"}),
              .key_close = marker({R"(" string="true">)", R"(" string="false">)"}),
              .value_close = marker({"</｜DSML｜parameter>"}),
              .before_string = marker({R"(" string="true">)"}),
              .before_other = marker({R"(" string="false">)"})};
    case ArgumentStyle::kGemma:
      return {.style = style, .quote = marker({R"(<|"|>)"})};
    default:
      return {.style = style};
  }
}

std::unique_ptr<ArgumentReader> ArgumentReader::For(const ArgumentMarkers& markers,
                                                    const JsonNode& schema) {
  if (markers.key_open.spellings().empty()) return std::make_unique<BracketReader>(markers);
  return std::make_unique<TaggedReader>(markers, schema);
}

}  // namespace weft
