#include "server/http/admin_routes.h"

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/grpc/http_probe.h"
#include "server/http/errors.h"

namespace weft {
namespace {

HttpReply ProbeReply(const absl::Status& status) {
  return {.status = status.ok() ? 200 : 503,
          .body = absl::StrCat(status.ok() ? "ok" : status.message(), "\n"),
          .content_type = "text/plain; charset=utf-8"};
}

std::optional<HttpReply> Answer(const Service& service, const Security& security,
                                const std::string& path) {
  if (path == "/healthz") return ProbeReply(service.liveness());
  if (path == "/readyz") return ProbeReply(service.readiness());
  if (path != "/metrics") return std::nullopt;
  if (Metrics* metrics = service.metrics()) {
    metrics->SetReloadFailures(security.tls_reload_failed(), security.keys_reload_failed());
  }
  return HttpReply{.body = service.ScrapeMetrics(),
                   .content_type = "text/plain; version=0.0.4; charset=utf-8"};
}

}  // namespace

HttpRoutes AdminRoutes(const Service& service, const Security& security, HttpRoutes others) {
  return [&service, &security, others = std::move(others)](HttpRequest request,
                                                           const std::shared_ptr<HttpCall>& call) {
    if (std::optional<HttpReply> reply = Answer(service, security, request.path)) {
      call->Reply(RefuseOtherMethods(request, "GET").value_or(*std::move(reply)));
    } else if (others) {
      others(std::move(request), call);
    } else {
      call->Reply(NotFound(request));
    }
  };
}

HttpRoutes HealthRoute(const Service& service, int grpc_port, HttpRoutes others) {
  return [&service, grpc_port, others = std::move(others)](HttpRequest request,
                                                           std::shared_ptr<HttpCall> call) {
    if (request.path != "/health") return others(std::move(request), std::move(call));
    HttpReply reply = ProbeReply(service.readiness());
    reply.headers = {{kGrpcPortHeader, std::to_string(grpc_port)}};
    call->Reply(RefuseOtherMethods(request, "GET").value_or(reply));
  };
}

}  // namespace weft
