#include "server/net/acceptor.h"

#include <chrono>
#include <set>
#include <tuple>
#include <utility>

namespace weft {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

constexpr auto kPauseAfterError = std::chrono::milliseconds(10);

// "localhost" resolves to ::1 even where IPv6 is turned off.
bool MachineLacksAddress(error_code error) {
  return error == boost::system::errc::address_not_available ||
         error == boost::system::errc::address_family_not_supported;
}

}  // namespace

Acceptor::Acceptor(asio::io_context& io, const std::string& host, int port, Handlers handlers)
    : handlers_(std::move(handlers)), port_(port) {
  std::set<asio::ip::address> addresses;
  for (const auto& entry : tcp::resolver(io).resolve(host, "0")) {
    addresses.insert(entry.endpoint().address());
  }
  error_code lacking;
  for (const asio::ip::address& address : addresses) {
    try {
      tcp::acceptor socket(io, tcp::endpoint(address, port_));
      socket.non_blocking(true);
      port_ = socket.local_endpoint().port();
      listeners_.push_back({std::move(socket), asio::steady_timer(io)});
    } catch (const boost::system::system_error& error) {
      if (!MachineLacksAddress(error.code())) throw;
      lacking = error.code();
    }
  }
  if (listeners_.empty()) throw boost::system::system_error(lacking);
  for (Listener& listener : listeners_) AwaitClient(listener);
}

void Acceptor::Close() {
  error_code ignored;
  for (Listener& listener : listeners_) std::ignore = listener.socket.close(ignored);
}

// Not async_accept, which reports a lack of descriptors even when no client waits.
void Acceptor::AwaitClient(Listener& listener) {
  listener.socket.async_wait(tcp::acceptor::wait_read, [this, &listener](error_code) {
    if (listener.socket.is_open()) Accept(listener);
  });
}

void Acceptor::Accept(Listener& listener) {
  error_code error;
  Socket socket = listener.socket.accept(error);
  if (!error) {
    std::ignore = socket.set_option(tcp::no_delay(true), error);
    handlers_.take(std::move(socket));
    return AwaitClient(listener);
  }
  if (error == asio::error::no_descriptors && handlers_.make_room()) return AwaitClient(listener);
  listener.pause.expires_after(kPauseAfterError);
  listener.pause.async_wait([this, &listener](error_code) { AwaitClient(listener); });
}

}  // namespace weft
