// Reads Mistral's tekken.json, which lists byte strings by rank and stores no merges.
#pragma once

#include <string>
#include <vector>

#include "runtime/base/json.h"
#include "runtime/text/bpe/spec.h"

namespace weft::bpe {

// These leave their errors in the status() of `file`.

Spec ReadTekken(const JsonField& file);
// By id. They take the lowest ids, before the ranked tokens.
std::vector<std::string> ReadTekkenSpecialTokens(const JsonField& file);

}  // namespace weft::bpe
