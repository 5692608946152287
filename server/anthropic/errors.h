#pragma once

#include "absl/status/status.h"
#include "server/http/call.h"

namespace weft::anthropic {

// The status code and headers of OpenAI's errors, with a body in Anthropic's form.
HttpReply ErrorReply(const absl::Status& status);

}  // namespace weft::anthropic
