#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/http/call.h"
#include "server/openai/request.h"
#include "server/service/service.h"

namespace weft::openai {

// Answers a request to either endpoint, on the service's threads. `tenant` is what its key came to.
void StartCompletion(Service& service, Endpoint endpoint, const absl::StatusOr<std::string>& tenant,
                     HttpRequest request, std::shared_ptr<HttpCall> call);

}  // namespace weft::openai
