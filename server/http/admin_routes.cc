#include "server/http/admin_routes.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace weft {
namespace {

HttpReply Probe(const absl::Status& status) {
  if (status.ok()) return {.body = "ok\n"};
  return {.status = 503, .body = absl::StrCat(status.message(), "\n")};
}

}  // namespace

HttpRoutes AdminRoutes(const Service& service, HttpRoutes others) {
  return [&service, others = std::move(others)](const HttpRequest& request) -> HttpReply {
    if (request.path == "/healthz") return Probe(service.liveness());
    if (request.path == "/readyz") return Probe(service.readiness());
    if (request.path == "/metrics") {
      return {.body = service.ScrapeMetrics(),
              .content_type = "text/plain; version=0.0.4; charset=utf-8"};
    }
    return others(request);
  };
}

HttpRoutes RequireKey(const Security& security, HttpRoutes routes) {
  return [&security, routes = std::move(routes)](const HttpRequest& request) -> HttpReply {
    const absl::Status status = security.Authenticate(request.authorization).status();
    if (status.ok()) return routes(request);
    return {.status = 401, .body = absl::StrCat(status.message(), "\n")};
  };
}

HttpReply NotFound(const HttpRequest& /*request*/) {
  return {.status = 404, .body = "not found\n"};
}

}  // namespace weft
