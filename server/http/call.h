// One HTTP request and the way to answer it, free of the library that carries them.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft {

using HttpHeaders = std::vector<std::pair<std::string, std::string>>;

struct HttpRequest {
  std::string method;
  std::string path;           // With no query.
  std::string id;             // x-request-id, or a new one. The reply carries it.
  std::string authorization;  // Or else x-api-key, in this header's form.
  std::string traceparent;
  std::string host;
  std::string origin;
  std::string preflight_headers;  // Access-Control-Request-Headers.
  std::string body;
  // For a body that leaves these out. Only a batch sets them.
  std::optional<uint64_t> seed;
  std::optional<int64_t> template_time;
};

struct HttpReply {
  int status = 200;
  std::string body;
  std::string_view content_type = "application/json";  // A literal.
  HttpHeaders headers;
  std::string problem;  // An error's message, from which another protocol can make its own body.
};

// Answer with Reply, or with Open, any number of Writes, and End. Thread-safe, and never waits.
// Callbacks run on the server's thread, and must not wait either.
class HttpCall {
 public:
  // Always called: when the bytes have left, or when they never will.
  using Sent = std::function<void()>;

  virtual ~HttpCall() = default;

  virtual void Reply(HttpReply reply, Sent sent = {}) = 0;

  virtual void Open(HttpReply head) = 0;
  virtual void Write(std::string bytes, Sent sent) = 0;
  virtual void End(std::string bytes, Sent sent) = 0;

  // Drops the connection.
  virtual void Abort() = 0;

  // `gone` is called if the client hangs up, or has, before the answer's end.
  virtual void WhenGone(std::function<void()> gone) = 0;
};

// Runs on the server's thread, and must not wait. The server outlasts every call.
using HttpRoutes = std::function<void(HttpRequest request, std::shared_ptr<HttpCall> call)>;

}  // namespace weft
