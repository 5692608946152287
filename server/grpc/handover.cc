#include "server/grpc/handover.h"

#include <netinet/tcp.h>

#include <thread>
#include <tuple>
#include <utility>

#include "server/net/acceptor.h"
#include "server/net/descriptors.h"

namespace weft {
namespace {

// gRPC's own setting. Its keepalive ping cannot notice a dead peer from behind unsent data.
constexpr int kUnacknowledgedMilliseconds = 20'000;

// The last sixteenth of the descriptors is kept for probes, scrapes and reading key files. A new
// descriptor is always the lowest free one, so its number tells how many are in use.
bool IsReserved(int descriptor) {
  const int limit = DescriptorLimit();
  return descriptor >= limit - limit / 16;
}

class AcceptingThread final : public Handover {
 public:
  AcceptingThread(const std::string& host, int port, std::function<void(int)> take)
      : take_(std::move(take)),
        acceptor_(io_, host, port, {.take = [this](Acceptor::Socket socket) { Pass(socket); }}),
        thread_([this] { io_.run(); }) {}

  ~AcceptingThread() override {
    io_.stop();
    thread_.join();
  }

  int port() const override { return acceptor_.port(); }

 private:
  // A socket that is not passed on is closed, which sends its client to another replica.
  void Pass(Acceptor::Socket& socket) {
    if (IsReserved(socket.native_handle())) return;
    setsockopt(socket.native_handle(), IPPROTO_TCP, TCP_USER_TIMEOUT, &kUnacknowledgedMilliseconds,
               sizeof kUnacknowledgedMilliseconds);
    boost::system::error_code error;
    std::ignore = socket.native_non_blocking(true, error);
    if (!error) take_(socket.release());
  }

  const std::function<void(int)> take_;
  boost::asio::io_context io_{1};
  Acceptor acceptor_;
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Handover>> Handover::Start(const std::string& host, int port,
                                                          std::function<void(int)> take) {
  try {
    return std::make_unique<AcceptingThread>(host, port, std::move(take));
  } catch (const boost::system::system_error& error) {
    return absl::FailedPreconditionError(error.code().message());
  }
}

}  // namespace weft
