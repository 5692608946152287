#pragma once

#include "absl/status/status.h"
#include "server/http/call.h"
#include "server/openai/request.h"

namespace weft::openai {

// The status code and the body that OpenAI would give.
HttpReply ErrorReply(const absl::Status& status, Endpoint endpoint = Endpoint::kChat);

}  // namespace weft::openai
