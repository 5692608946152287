#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace weft {

// What a model may write, as plain data. A reply may end only where its pattern does. A special
// token may stand only where a Token names it.
struct Pattern {
  struct Text {
    std::string text;
  };

  struct Token {
    int32_t id = 0;
  };

  // Any text, even none, that holds none of `excluded`.
  struct FreeText {
    std::vector<std::string> excluded;
  };

  // A value that fits a JSON schema.
  struct Json {
    // How it is written. All but kJson take an object, with K for a key and V for a value.
    enum class Style {
      kJson,
      kQwen,      // <parameter=K>V</parameter>, where a string has no quotes
      kGlm,       // <arg_key>K</arg_key><arg_value>V</arg_value>, likewise
      kDeepSeek,  // <｜DSML｜parameter name="K" string="true">V</｜DSML｜parameter>, likewise
      kGemma,     // {K:V}, where a string stands between two <|"|>
    };

    std::string schema;
    Style style = Style::kJson;
    // Unless strict, a keyword that cannot be enforced is left out instead of being refused.
    bool strict = true;
    std::string field;  // What an error calls the schema.
  };

  struct Regex {
    std::string text;
    std::string field;
  };

  struct Grammar {
    std::string text;
    std::string field;
  };

  // One with no parts stands for no text.
  struct Sequence {
    std::vector<Pattern> parts;
  };

  struct OneOf {
    std::vector<Pattern> choices;  // At least one.
  };

  // A sequence that comes any number of times up to `most`, or not at all.
  struct Repeat {
    std::vector<Pattern> parts;
    std::optional<int> most;
  };

  std::variant<Text, Token, FreeText, Json, Regex, Grammar, Sequence, OneOf, Repeat> node;
};

}  // namespace weft
