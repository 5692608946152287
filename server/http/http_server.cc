#include "server/http/http_server.h"

#include <chrono>
#include <optional>
#include <thread>
#include <tuple>
#include <utility>

#include "boost/asio/io_context.hpp"
#include "boost/asio/ip/tcp.hpp"
#include "boost/asio/ssl/stream.hpp"
#include "boost/asio/steady_timer.hpp"
#include "boost/beast/core/flat_buffer.hpp"
#include "boost/beast/http/parser.hpp"
#include "boost/beast/http/read.hpp"
#include "boost/beast/http/string_body.hpp"
#include "boost/beast/http/write.hpp"

namespace weft {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

constexpr size_t kMaxHeaderBytes = 8 << 10;
constexpr size_t kMaxBodyBytes = 8 << 10;
constexpr int kMaxConnections = 512;
// For a whole request and its reply, so that trickling bytes does not hold a connection.
constexpr auto kIdleTimeout = std::chrono::seconds(30);
constexpr auto kAcceptRetryDelay = std::chrono::milliseconds(50);

// Lives as long as a read or a write is pending on it.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(tcp::socket socket, const HttpRoutes& routes, int& open_connections)
      : socket_(std::move(socket)), routes_(routes), open_connections_(open_connections) {
    ++open_connections_;
  }
  ~Connection() { --open_connections_; }

  // In plaintext if `tls` is null.
  void Start(const Tls* tls) {
    if (tls == nullptr) return Read();
    SSL_CTX_up_ref(tls->context.get());
    asio::ssl::context context(tls->context.get());  // Owns that reference.
    RestartTimer();
    encrypted_.emplace(socket_, context)
        .async_handshake(asio::ssl::stream_base::server,
                         [self = shared_from_this()](error_code error) {
                           if (!error) self->Read();
                         });
  }

 private:
  template <typename Operation>
  void WithStream(const Operation& operation) {
    encrypted_ ? operation(*encrypted_) : operation(socket_);
  }

  void RestartTimer() {
    timer_.expires_after(kIdleTimeout);
    timer_.async_wait([weak = weak_from_this()](error_code error) {
      if (const auto self = weak.lock(); self && !error) {
        std::ignore = self->socket_.close(error);
      }
    });
  }

  void Read() {
    RestartTimer();
    parser_.emplace();
    parser_->header_limit(kMaxHeaderBytes);
    parser_->body_limit(kMaxBodyBytes);
    WithStream([this](auto& stream) {
      http::async_read(
          stream, buffer_, *parser_,
          [self = shared_from_this()](error_code error, size_t) { self->OnRead(error); });
    });
  }

  void OnRead(error_code error) {
    const bool is_gone =
        error == http::error::end_of_stream || error == asio::ssl::error::stream_truncated;
    if (is_gone || !socket_.is_open()) return;
    const http::request<http::string_body>& request = parser_->get();
    HttpReply reply = error ? Refusal(error) : Route(request);

    response_ = {};
    response_.result(reply.status);
    response_.set(http::field::content_type, std::string(reply.content_type));
    if (reply.status == 401) response_.set(http::field::www_authenticate, "Bearer");
    if (reply.status == 405) response_.set(http::field::allow, "GET, HEAD");
    if (!error) response_.version(request.version());
    response_.keep_alive(!error && request.keep_alive());
    response_.content_length(reply.body.size());
    if (request.method() != http::verb::head) response_.body() = std::move(reply.body);
    WithStream([this](auto& stream) {
      http::async_write(stream, response_, [self = shared_from_this()](error_code failed, size_t) {
        if (!failed && self->response_.keep_alive()) self->Read();
      });
    });
  }

  static HttpReply Refusal(error_code error) {
    const int status = error == http::error::header_limit ? 431
                       : error == http::error::body_limit ? 413
                                                          : 400;
    return {.status = status, .body = error.message() + "\n"};
  }

  HttpReply Route(const http::request<http::string_body>& request) const {
    if (request.method() != http::verb::get && request.method() != http::verb::head) {
      return {.status = 405, .body = "method not allowed\n"};
    }
    const std::string_view target(request.target().data(), request.target().size());
    const auto authorization = request[http::field::authorization];
    return routes_({.path = target.substr(0, target.find('?')),
                    .authorization = {authorization.data(), authorization.size()}});
  }

  tcp::socket socket_;
  std::optional<asio::ssl::stream<tcp::socket&>> encrypted_;
  asio::steady_timer timer_{socket_.get_executor()};
  const HttpRoutes& routes_;
  int& open_connections_;
  boost::beast::flat_buffer buffer_{kMaxHeaderBytes + kMaxBodyBytes};
  std::optional<http::request_parser<http::string_body>> parser_;
  http::response<http::string_body> response_;
};

class Listener final : public HttpServer {
 public:
  // Throws, as Asio does.
  Listener(const std::string& host, int port, const Security* security, HttpRoutes routes)
      : security_(security),
        routes_(std::move(routes)),
        acceptor_(io_, tcp::resolver(io_).resolve(host, std::to_string(port)).begin()->endpoint()),
        port_(acceptor_.local_endpoint().port()) {
    Accept();
    thread_ = std::thread([this] { io_.run(); });
  }

  ~Listener() override {
    io_.stop();
    thread_.join();
  }

  int port() const override { return port_; }

 private:
  void Accept() {
    acceptor_.async_accept([this](error_code error, tcp::socket socket) {
      if (error) {
        // Out of file descriptors, most likely. Trying again at once would spin.
        retry_timer_.expires_after(kAcceptRetryDelay);
        retry_timer_.async_wait([this](error_code) { Accept(); });
        return;
      }
      if (open_connections_ < kMaxConnections) {
        std::ignore = socket.set_option(tcp::no_delay(true), error);
        std::make_shared<Connection>(std::move(socket), routes_, open_connections_)
            ->Start(security_ ? security_->tls().get() : nullptr);
      }
      Accept();
    });
  }

  const Security* security_;
  // Before `io_`, whose destructor ends the connections that use them.
  HttpRoutes routes_;
  int open_connections_ = 0;

  asio::io_context io_{1};
  tcp::acceptor acceptor_;
  asio::steady_timer retry_timer_{io_};
  int port_;
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const std::string& host, int port,
                                                              const Security* security,
                                                              HttpRoutes routes) {
  try {
    return std::make_unique<Listener>(host, port, security, std::move(routes));
  } catch (const boost::system::system_error& error) {
    return absl::FailedPreconditionError(error.code().message());
  }
}

}  // namespace weft
