#pragma once

#include "absl/status/status.h"
#include "server/http/call.h"

namespace weft::anthropic {

// The status code and headers of OpenAI's errors, with a body in Anthropic's form.
HttpReply ErrorReply(const absl::Status& status);

// Gives an error in OpenAI's form the body that Anthropic's have. Any other reply stays as it is.
void Reword(HttpReply& reply);

}  // namespace weft::anthropic
