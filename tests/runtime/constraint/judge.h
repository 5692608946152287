// Asks a compiled pattern about whole texts, over a small byte-level vocabulary.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "kernels/batch.h"
#include "runtime/constraint/compiler.h"

namespace weft {

class Judge {
 public:
  static Judge& Shared() {
    static Judge judge;
    return judge;
  }

  absl::StatusOr<MatcherSource> Compile(const Pattern& pattern) const {
    return compiler_.Compile(pattern, std::vector{stop()});
  }

  std::vector<int32_t> Encode(const std::string& text) const {
    return tokenizer_->Encode(text, /*add_special_tokens=*/false).value();
  }
  std::string Decode(const std::vector<int32_t>& tokens) const {
    return tokenizer_->Decode(tokens, /*skip_special_tokens=*/false);
  }
  int32_t stop() const { return *tokenizer_->eos_id(); }

  std::vector<int32_t> Allowed(Matcher& matcher) const {
    std::vector<uint32_t> mask(MaskWords(tokenizer_->size()));
    matcher.FillMask(mask);
    std::vector<int32_t> tokens;
    for (int32_t token = 0; token < tokenizer_->size(); ++token) {
      if ((mask[token / 32] >> token % 32 & 1) != 0) tokens.push_back(token);
    }
    return tokens;
  }

  // Whether a reply may be that text and end there.
  bool Accepts(const MatcherSource& source, const std::string& text) const {
    const std::unique_ptr<Matcher> matcher = source();
    const auto accept = [&](int32_t token) { return matcher->Accept(token); };
    return std::ranges::all_of(Encode(text), accept) &&
           std::ranges::binary_search(Allowed(*matcher), stop());
  }

 private:
  const std::unique_ptr<Tokenizer> tokenizer_ =
      Tokenizer::Load("tests/fixtures/variants/qwen3").value();
  const ConstraintCompiler compiler_{*tokenizer_, tokenizer_->size()};
};

inline Pattern SchemaPattern(const std::string& schema, bool strict = true) {
  return {Pattern::Json{.schema = schema, .strict = strict, .field = "schema"}};
}

}  // namespace weft
