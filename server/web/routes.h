#pragma once

#include "server/http/call.h"
#include "server/security/security.h"
#include "server/service/service.h"

namespace weft::web {

// The page at /, and its files and figures under /web/. Only the figures need a key. Any other path
// goes to `others`.
HttpRoutes Routes(Service& service, const Security& security, HttpRoutes others);

}  // namespace weft::web
