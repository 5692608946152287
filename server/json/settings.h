// A request's settings under the names that OpenAI and vLLM gave them. An OpenAI body and Triton's
// `sampling_parameters` both use these.
#pragma once

#include <string>
#include <vector>

#include "runtime/base/json.h"
#include "runtime/generator/request.h"

namespace weft {

// All but the model, the input and the logprobs, whose forms differ. It refuses what would change
// the answer and is not supported.
void ReadSettings(const JsonField& object, GenerateRequest& request);

// `logprobs` as a number of alternatives.
void ReadLogprobCount(const JsonField& count, GenerateRequest& request);

// A string or a list of them, without the empty ones, which clients send for "none".
std::vector<std::string> ReadWords(const JsonField& field);

void RefuseIf(bool is_asked_for, const JsonField& field);

// Logs each member of `object` that was not read, once in the life of the process. Thread-safe.
void LogIgnoredFields(const JsonField& object, const std::string& prefix = "");

// The runtime's errors name the fields of weft.v1. This gives them the names above, and `prompt`
// for that of a text or of tokens.
std::string WithFlatNames(const absl::Status& status, const std::string& prompt);

}  // namespace weft
