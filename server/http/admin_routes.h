#pragma once

#include <string_view>

#include "server/http/http_server.h"
#include "server/service/service.h"

namespace weft {

// /metrics, /healthz and /readyz.
HttpRoutes AdminRoutes(const Service& service);

HttpReply NotFound(std::string_view path);

}  // namespace weft
