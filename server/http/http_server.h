#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/http/browser_guard.h"
#include "server/http/call.h"
#include "server/security/security.h"

namespace weft {

struct HttpLimits {
  int max_connections = 8192;
  // For silence between requests, for a request to arrive, and for a whole reply to leave.
  double timeout_seconds = 75;
  size_t max_body_bytes = 4 << 20;
};

struct HttpOptions {
  HttpLimits limits;
  BrowserGuard guard;
  // The port is plaintext unless this is given and has a certificate.
  const Security* security = nullptr;
  // May change a reply that no route sees, such as the refusal of a body that is too long.
  std::function<void(const HttpRequest&, HttpReply&)> reword;
};

// An HTTP/1.1 port with a thread of its own, which only moves bytes. When it is full, the
// connection that has been idle longest makes room, and POSTs never hold them all: so a probe
// always gets in.
class HttpServer {
 public:
  // Port 0 picks a free one. An error's message is only the cause: "Address already in use".
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const std::string& host, int port,
                                                           const HttpOptions& options,
                                                           HttpRoutes routes);

  // Gives replies under way a moment, drops the connections, and waits for every HttpCall to go.
  virtual ~HttpServer() = default;

  virtual int port() const = 0;
};

}  // namespace weft
