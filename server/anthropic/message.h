#pragma once

#include "server/http/answers.h"
#include "server/service/service.h"

namespace weft::anthropic {

// Answers a request to /v1/messages.
void StartMessage(Service& service, RoutedCall routed);

}  // namespace weft::anthropic
