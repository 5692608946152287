#include "server/web/routes.h"

#include <chrono>
#include <map>
#include <optional>
#include <string_view>
#include <utility>

#include "runtime/base/status.h"
#include "server/http/errors.h"
#include "server/json/writer.h"

namespace weft::web {
namespace {

constexpr std::string_view kFolder = "/web/";

// With the last two, a browser refuses to turn any string into markup or script.
constexpr char kPolicy[] =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

std::optional<HttpReply> FileAt(std::string_view path) {
  static const std::map<std::string_view, std::string_view> kFiles = {
#include "embedded/page.inc"
  };
  static const std::map<std::string_view, std::string_view> kTypes = {
      {".css", "text/css; charset=utf-8"},
      {".html", "text/html; charset=utf-8"},
      {".js", "text/javascript; charset=utf-8"},
      {".svg", "image/svg+xml"}};
  if (path != "/" && !path.starts_with(kFolder)) return std::nullopt;
  const auto file = kFiles.find(path == "/" ? "index.html" : path.substr(kFolder.size()));
  if (file == kFiles.end()) return std::nullopt;
  const auto& [name, content] = *file;
  return HttpReply{.body = std::string(content),
                   .content_type = kTypes.at(name.substr(name.rfind('.'))),
                   .headers = {{"Content-Security-Policy", kPolicy},
                               {"X-Content-Type-Options", "nosniff"},
                               {"Referrer-Policy", "no-referrer"},
                               {"Cache-Control", "no-cache"}}};
}

// /metrics has them too, but it may be on another port, and its names have any prefix.
absl::StatusOr<Json> Figures(Service& service, const Security& security,
                             const HttpRequest& request) {
  WEFT_RETURN_IF_ERROR(security.Authenticate(request.authorization).status());
  WEFT_ASSIGN_OR_RETURN(const auto admission, service.Admit());
  const GeneratorStats stats = admission->generator().stats();
  const std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
  return Json::Object()
      .Add("seconds", now.count())
      .Add("prompt_tokens", stats.prompt_tokens)
      .Add("generated_tokens", stats.generated_tokens)
      .Add("running", stats.running)
      .Add("waiting", stats.waiting)
      .Add("cache_usage", static_cast<double>(stats.used_pages) / stats.total_pages);
}

}  // namespace

HttpRoutes Routes(Service& service, const Security& security, HttpRoutes others) {
  return [&service, &security, others = std::move(others)](HttpRequest request,
                                                           std::shared_ptr<HttpCall> call) {
    std::optional<HttpReply> reply = FileAt(request.path);
    if (request.path == "/web/stats") {
      const absl::StatusOr<Json> figures = Figures(service, security, request);
      reply = figures.ok() ? HttpReply{.body = figures->text()}
                           : ErrorReply(ToHttpError(figures.status()));
    }
    if (!reply) return others(std::move(request), std::move(call));
    call->Reply(RefuseOtherMethods(request, "GET").value_or(*std::move(reply)));
  };
}

}  // namespace weft::web
