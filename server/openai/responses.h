#pragma once

#include "server/http/answers.h"
#include "server/service/service.h"

namespace weft::openai {

// Answers a request to /v1/responses. Nothing is stored.
void StartResponse(Service& service, RoutedCall routed);

}  // namespace weft::openai
