#pragma once

#include "server/http/call.h"
#include "server/security/security.h"
#include "server/service/service.h"

namespace weft::anthropic {

// /v1/messages and /v1/messages/count_tokens, which need a key. Any other path goes to `others`.
HttpRoutes Routes(Service& service, const Security& security, HttpRoutes others);

// For HttpOptions::reword.
void RewordRefusal(const HttpRequest& request, HttpReply& reply);

}  // namespace weft::anthropic
