#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/text/bpe/spec.h"

namespace weft::bpe {

struct TokenizerJson {
  Spec spec;
  std::map<int64_t, AddedToken> added_tokens_by_id;
};

// Without `with_pipeline`, the normalizer, the pre-tokenizer and the decoder are not looked at.
// Errors start with `source`.
absl::StatusOr<TokenizerJson> ParseTokenizerJson(std::string_view text, const std::string& source,
                                                 bool with_pipeline);

// The two files that came before tokenizer.json.
absl::StatusOr<Vocabulary> ParseVocabJson(std::string_view text, const std::string& source);
absl::StatusOr<Merges> ParseMergesTxt(std::string_view text, const std::string& source);

}  // namespace weft::bpe
