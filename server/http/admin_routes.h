#pragma once

#include "server/http/call.h"
#include "server/security/security.h"
#include "server/service/service.h"

namespace weft {

// /metrics, /healthz and /readyz, which need no key. Any other path goes to `others`, if given.
HttpRoutes AdminRoutes(const Service& service, const Security& security, HttpRoutes others = {});

// /health, which tools that were written for vLLM wait on. It stays on the API's port.
HttpRoutes HealthRoute(const Service& service, int grpc_port, HttpRoutes others);

}  // namespace weft
