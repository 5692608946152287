#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/security/security.h"

namespace weft {

struct HttpRequest {
  std::string_view path;  // With no query.
  std::string_view authorization;
};

struct HttpReply {
  int status = 200;
  std::string body;
  std::string_view content_type = "text/plain; charset=utf-8";  // A literal.
};

// Answers a GET. It runs on the server's thread, and must not wait.
using HttpRoutes = std::function<HttpReply(const HttpRequest& request)>;

// An HTTP/1.1 port with a thread of its own. Request size, idle time and connections are bounded.
class HttpServer {
 public:
  // Port 0 picks a free one. An error's message is only the cause: "Address already in use".
  // The port is plaintext unless `security` is given and has a certificate.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const std::string& host, int port,
                                                           const Security* security,
                                                           HttpRoutes routes);

  // Drops the open connections.
  virtual ~HttpServer() = default;

  virtual int port() const = 0;
};

}  // namespace weft
