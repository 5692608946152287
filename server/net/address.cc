#include "server/net/address.h"

#include <algorithm>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "boost/asio/io_context.hpp"
#include "boost/asio/ip/tcp.hpp"

namespace weft {

std::string HostAndPort(const std::string& host, int port) {
  const bool is_ipv6 = host.find(':') != std::string::npos;
  return is_ipv6 ? absl::StrCat("[", host, "]:", port) : absl::StrCat(host, ":", port);
}

bool IsIpAddress(const std::string& host) {
  boost::system::error_code error;
  std::ignore = boost::asio::ip::make_address(host, error);
  return !error;
}

bool ResolvesToLoopback(const std::string& host) {
  boost::asio::io_context io;
  boost::system::error_code error;
  const auto entries = boost::asio::ip::tcp::resolver(io).resolve(host, "0", error);
  return !error && std::all_of(entries.begin(), entries.end(), [](const auto& entry) {
    return entry.endpoint().address().is_loopback();
  });
}

}  // namespace weft
