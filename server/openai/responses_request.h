// The body of a request to /v1/responses.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/json/writer.h"
#include "server/service/order.h"

namespace weft::openai {

// A tool as the client knows it. The model knows only functions, with no namespace.
struct ClientTool {
  std::string space;
  std::string name;
  bool is_custom = false;  // It takes a text, which is the function's one argument.
};

// By the name that the model knows them by.
using ClientTools = std::map<std::string, ClientTool>;

struct ResponsesRequest {
  Order order;
  Json echo = Json::Object();  // The fields that a response repeats.
  ClientTools tools;
};

absl::StatusOr<ResponsesRequest> ParseResponsesRequest(std::string_view text);

}  // namespace weft::openai
