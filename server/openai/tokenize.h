// vLLM's /tokenize and /detokenize. `text` is the body of the request.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "runtime/generator/generator.h"
#include "server/json/writer.h"

namespace weft::openai {

absl::StatusOr<Json> Tokenize(const Generator& generator, const std::string& text);
absl::StatusOr<Json> Detokenize(const Generator& generator, const std::string& text);

}  // namespace weft::openai
