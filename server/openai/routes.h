#pragma once

#include "server/http/call.h"
#include "server/security/security.h"
#include "server/service/service.h"

namespace weft::openai {

// /v1/models, /v1/completions and /v1/chat/completions, which need a key, and /health.
HttpRoutes Routes(Service& service, const Security& security);

}  // namespace weft::openai
