#include "server/anthropic/routes.h"

#include <string>
#include <string_view>
#include <utility>

#include "runtime/base/status.h"
#include "server/anthropic/errors.h"
#include "server/anthropic/message.h"
#include "server/anthropic/request.h"
#include "server/http/answers.h"
#include "server/http/errors.h"

namespace weft::anthropic {
namespace {

constexpr std::string_view kMessages = "/v1/messages";

absl::StatusOr<Json> CountTokens(const Generator& generator, const std::string& body) {
  WEFT_ASSIGN_OR_RETURN(const Order order, ParseRequest(body));
  WEFT_ASSIGN_OR_RETURN(const TokenIds ids, TokensOf(generator, order));
  return Json::Object().Add("input_tokens", ids.size());
}

}  // namespace

HttpRoutes Routes(Service& service, const Security& security, HttpRoutes others) {
  return [&service, &security, others = std::move(others)](HttpRequest request,
                                                           std::shared_ptr<HttpCall> call) {
    const bool only_counts = request.path == "/v1/messages/count_tokens";
    if (!only_counts && request.path != kMessages) {
      return others(std::move(request), std::move(call));
    }
    if (auto refusal = RefuseOtherMethods(request, "POST")) {
      Reword(*refusal);
      return call->Reply(*refusal);
    }
    absl::StatusOr<std::string> tenant = security.Authenticate(request.authorization);
    RoutedCall routed = {std::move(tenant), std::move(request), std::move(call)};
    if (only_counts) return StartQuery(service, {CountTokens, ErrorReply}, std::move(routed));
    StartMessage(service, std::move(routed));
  };
}

void RewordRefusal(const HttpRequest& request, HttpReply& reply) {
  if (request.path.starts_with(kMessages)) Reword(reply);
}

}  // namespace weft::anthropic
