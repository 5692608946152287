#include "server/http/admin_routes.h"

#include "absl/strings/str_cat.h"

namespace weft {
namespace {

HttpReply Probe(const absl::Status& status) {
  if (status.ok()) return {.body = "ok\n"};
  return {.status = 503, .body = absl::StrCat(status.message(), "\n")};
}

}  // namespace

HttpRoutes AdminRoutes(const Service& service) {
  return [&service](std::string_view path) -> HttpReply {
    if (path == "/healthz") return Probe(service.liveness());
    if (path == "/readyz") return Probe(service.readiness());
    if (path == "/metrics") {
      return {.body = service.ScrapeMetrics(),
              .content_type = "text/plain; version=0.0.4; charset=utf-8"};
    }
    return NotFound(path);
  };
}

HttpReply NotFound(std::string_view /*path*/) { return {.status = 404, .body = "not found\n"}; }

}  // namespace weft
