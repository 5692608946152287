#pragma once

#include <functional>
#include <list>
#include <string>

#include "boost/asio/io_context.hpp"
#include "boost/asio/ip/tcp.hpp"
#include "boost/asio/steady_timer.hpp"

namespace weft {

// Takes the connections to one port, on each address of a host. No error ends it: when the process
// has no descriptor to spare, clients wait in the kernel's queue until it has.
// Apart from the constructor and port(), it belongs to the thread that runs `io`.
class Acceptor {
 public:
  using Socket = boost::asio::ip::tcp::socket;

  struct Handlers {
    std::function<void(Socket)> take;
    // Called when a client waits and descriptors are short. Says whether it closed a connection.
    std::function<bool()> make_room = [] { return false; };
  };

  // Port 0 picks a free one. Throws boost::system::system_error, as Asio does.
  Acceptor(boost::asio::io_context& io, const std::string& host, int port, Handlers handlers);

  int port() const { return port_; }

  // Refuses new connections, and leaves `io` no more work.
  void Close();

 private:
  struct Listener {
    boost::asio::ip::tcp::acceptor socket;
    boost::asio::steady_timer pause;
  };

  void AwaitClient(Listener& listener);
  void Accept(Listener& listener);

  Handlers handlers_;
  std::list<Listener> listeners_;
  int port_;
};

}  // namespace weft
