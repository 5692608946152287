#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "runtime/text/bpe/regex.h"

namespace weft::bpe {

// U+2581, which stands for a space in SentencePiece's vocabularies.
inline constexpr const char* kSpaceMark = "\xE2\x96\x81";

// Cuts text into words, the stretches within which tokens are merged.
struct PreTokenizer {
  struct Split {
    // What becomes of a match.
    enum class Behavior { kIsolated, kRemoved, kMergedWithPrevious, kMergedWithNext, kContiguous };

    Regex pattern;
    Behavior behavior = Behavior::kIsolated;
    bool invert = false;
  };
  // Opens each word with `text`, unless it opens so already.
  struct Prefix {
    std::string text;
    bool only_first = false;
  };
  struct ReplaceSpaces {
    std::string mark;
  };
  // Spells each byte with a character of the byte-level alphabet.
  struct SpellBytes {};

  enum class Prepend { kAlways, kFirst, kNever };

  // These two add the steps that make up the pre-tokenizers of the same name in tokenizer.json.
  absl::Status AddByteLevel(bool add_prefix_space, bool use_regex);
  absl::Status AddMetaspace(const std::string& mark, Prepend prepend, bool split);

  absl::Status AddSplit(std::string_view pattern,
                        Split::Behavior behavior = Split::Behavior::kIsolated);

  // `text` is valid UTF-8, and `first` says whether it opens the whole input.
  absl::Status ForEachWord(std::string_view text, bool first,
                           absl::FunctionRef<void(std::string_view)> visit) const;

  std::vector<std::variant<Split, Prefix, ReplaceSpaces, SpellBytes>> steps;
};

}  // namespace weft::bpe
