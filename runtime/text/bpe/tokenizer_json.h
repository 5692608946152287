#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/base/json.h"
#include "runtime/text/bpe/spec.h"

namespace weft::bpe {

struct TokenizerJson {
  Spec spec;
  std::map<int64_t, AddedToken> added_tokens_by_id;
};

// These leave their errors in the status() of the field that they are given.

// Without `with_pipeline`, the normalizer, the pre-tokenizer and the decoder are not looked at.
TokenizerJson ReadTokenizerJson(const JsonField& file, bool with_pipeline);
// Also the whole of a vocab.json.
Vocabulary ReadVocabulary(const JsonField& ids_by_token);
Merges ReadMerges(const JsonField& list);
// If `special`, the token is special whatever the entry says.
AddedToken ReadAddedToken(const JsonField& entry, bool special);
int32_t ReadTokenId(const JsonField& id);

// Errors start with `source`.
absl::StatusOr<Merges> ParseMergesTxt(std::string_view text, const std::string& source);

}  // namespace weft::bpe
