#pragma once

#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "runtime/text/bpe/regex.h"
#include "runtime/text/marked_text.h"

namespace weft::bpe {

struct Normalizer {
  // NFC, NFD, NFKC or NFKD.
  struct UnicodeForm {
    bool composed = true;
    bool compatibility = false;
  };
  struct Prepend {
    std::string text;
  };
  struct Replace {
    Regex pattern;
    std::string replacement;
  };

  // `text` must be valid UTF-8. What is made from untrusted bytes is untrusted.
  absl::Status Apply(MarkedText& text) const;

  std::vector<std::variant<UnicodeForm, Prepend, Replace>> steps;
};

}  // namespace weft::bpe
