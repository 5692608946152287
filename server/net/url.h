#pragma once

#include <optional>
#include <string>

namespace weft {

struct Url {
  // The scheme may be left out. Nothing if it is not a URL.
  static std::optional<Url> Parse(const std::string& text);

  std::string host_and_port() const { return port ? host + ":" + std::to_string(*port) : host; }

  std::string scheme;  // In lower case.
  std::string host;    // An IPv6 address has its brackets.
  std::optional<int> port;
  std::string path;  // At least "/".
};

std::string PercentDecoded(std::string text);

// Of HOST:PORT. A proxy that is set for the hub's sake cannot reach this machine's loopback.
bool IsLoopback(const std::string& address);

}  // namespace weft
