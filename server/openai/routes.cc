#include "server/openai/routes.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "server/http/errors.h"
#include "server/json/writer.h"
#include "server/net/url.h"
#include "server/openai/completion.h"
#include "server/openai/errors.h"
#include "server/openai/models.h"
#include "server/openai/responses.h"
#include "server/openai/tokenize.h"

namespace weft::openai {
namespace {

constexpr std::string_view kModelPrefix = "/v1/models/";

using PostRoute = void (*)(Service&, RoutedCall);

template <Endpoint kEndpoint>
void Complete(Service& service, RoutedCall routed) {
  StartCompletion(service, kEndpoint, std::move(routed));
}

template <auto kAnswer, auto kThreads = &Service::intake>
void Ask(Service& service, RoutedCall routed) {
  const auto refuse = [](const absl::Status& status) { return ErrorReply(status); };
  StartQuery(service, {kAnswer, refuse, kThreads}, std::move(routed));
}

constexpr std::pair<std::string_view, PostRoute> kPostRoutes[] = {
    {"/v1/chat/completions", Complete<Endpoint::kChat>},
    {"/v1/completions", Complete<Endpoint::kCompletions>},
    {"/v1/responses", StartResponse},
    {"/v1/load_lora_adapter", Ask<LoadAdapter, &Service::adapter_changes>},
    {"/v1/unload_lora_adapter", Ask<UnloadAdapter, &Service::adapter_changes>},
    {"/tokenize", Ask<Tokenize>},
    {"/detokenize", Ask<Detokenize>}};

// The usual cause is a base URL with no /v1.
HttpReply NoRoute(const HttpRequest& request) {
  const std::string routes =
      "/v1/chat/completions, /v1/completions, /v1/responses, /v1/messages and /v1/models";
  return weft::ErrorReply(
      {404, "there is nothing at " + request.path + "; the API has " + routes, "unknown_url"});
}

HttpReply DescribeModels(Service& service, const std::string& name) {
  const auto admission = service.Admit();
  const absl::StatusOr<Json> answer =
      admission.ok() ? ListModels((*admission)->generator(), name) : admission.status();
  return answer.ok() ? HttpReply{.body = answer->text()} : ErrorReply(answer.status());
}

}  // namespace

HttpRoutes Routes(Service& service, const Security& security) {
  return [&service, &security](HttpRequest request, const std::shared_ptr<HttpCall>& call) {
    const absl::StatusOr<std::string> tenant = security.Authenticate(request.authorization);
    for (const auto& [path, start] : kPostRoutes) {
      if (request.path != path) continue;
      if (auto refusal = RefuseOtherMethods(request, "POST")) return call->Reply(*refusal);
      return start(service, {tenant, std::move(request), call});
    }
    if (!tenant.ok()) return call->Reply(ErrorReply(tenant.status()));
    if (!(request.path + "/").starts_with(kModelPrefix)) {
      return call->Reply(NoRoute(request));
    }
    const std::string name =
        PercentDecoded(request.path.substr(std::min(request.path.size(), kModelPrefix.size())));
    call->Reply(RefuseOtherMethods(request, "GET").value_or(DescribeModels(service, name)));
  };
}

}  // namespace weft::openai
