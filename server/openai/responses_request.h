// The body of a request to /v1/responses.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/json/writer.h"
#include "server/service/order.h"

namespace weft::openai {

struct NamespacedFunction {
  std::string space;
  std::string name;
};

// By the name that the model knows them by.
using NamespacedFunctions = std::map<std::string, NamespacedFunction>;

struct ResponsesRequest {
  Order order;
  Json echo = Json::Object();  // The fields that a response repeats.
  NamespacedFunctions namespaced;
};

absl::StatusOr<ResponsesRequest> ParseResponsesRequest(std::string_view text);

}  // namespace weft::openai
