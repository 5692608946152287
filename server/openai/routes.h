#pragma once

#include "server/http/call.h"
#include "server/security/security.h"
#include "server/service/service.h"

namespace weft::openai {

// OpenAI's routes, and those that vLLM adds. All need a key.
HttpRoutes Routes(Service& service, const Security& security);

}  // namespace weft::openai
