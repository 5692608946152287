#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "server/service/order.h"

namespace weft::anthropic {

// The body of a request to /v1/messages or to /v1/messages/count_tokens.
absl::StatusOr<Order> ParseRequest(std::string_view text);

}  // namespace weft::anthropic
