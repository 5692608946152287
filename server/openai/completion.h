#pragma once

#include "server/http/answers.h"
#include "server/openai/request.h"
#include "server/service/service.h"

namespace weft::openai {

// Answers a request to /v1/completions or /v1/chat/completions.
void StartCompletion(Service& service, Endpoint endpoint, RoutedCall routed);

}  // namespace weft::openai
