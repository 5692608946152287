#pragma once

#include <string>

namespace weft {

// "host:port", with an IPv6 address in brackets.
std::string HostAndPort(const std::string& host, int port);

// False for a name. An IPv6 address has no brackets here.
bool IsIpAddress(const std::string& host);

// Whether a port on this name or address can be reached only from this machine.
bool ResolvesToLoopback(const std::string& host);

}  // namespace weft
