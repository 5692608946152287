#pragma once

#include "server/http/http_server.h"
#include "server/security/security.h"
#include "server/service/service.h"

namespace weft {

// /metrics, /healthz and /readyz, which need no key. Any other path goes to `others`.
HttpRoutes AdminRoutes(const Service& service, HttpRoutes others);

// Lets only callers with an API key through to `routes`.
HttpRoutes RequireKey(const Security& security, HttpRoutes routes);

HttpReply NotFound(const HttpRequest& request);

}  // namespace weft
