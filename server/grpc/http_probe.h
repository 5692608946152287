#pragma once

#include <optional>
#include <string>

namespace weft {

// The reply to /health names the server's gRPC port in this header.
inline constexpr char kGrpcPortHeader[] = "x-weft-grpc-port";

struct HttpPortAdvice {
  bool is_weft;
  std::string text;
};

// If HOST:PORT answers in HTTP/1, says so, and what to type instead. It sends no key.
std::optional<HttpPortAdvice> AdviceOnHttpPort(const std::string& address, bool uses_tls);

}  // namespace weft
