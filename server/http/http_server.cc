// Everything here but Call runs on the port's one thread.
#include "server/http/http_server.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <deque>
#include <list>
#include <optional>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "boost/asio/executor_work_guard.hpp"
#include "boost/asio/io_context.hpp"
#include "boost/asio/ip/tcp.hpp"
#include "boost/asio/post.hpp"
#include "boost/asio/ssl/stream.hpp"
#include "boost/asio/steady_timer.hpp"
#include "boost/asio/write.hpp"
#include "server/http/mailbox.h"
#include "server/http/request_parser.h"
#include "server/net/acceptor.h"

namespace weft {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;
using Task = std::function<void()>;

constexpr size_t kReadBytes = 8 << 10;
constexpr size_t kMaxArrivingBodies = 64;  // Counted as bodies of the largest size.
constexpr auto kStopPoll = std::chrono::milliseconds(10);
constexpr auto kStopGrace = std::chrono::milliseconds(500);

class Connection;

// What a port's connections share.
struct Port {
  HttpLimits limits;
  BrowserGuard guard;
  HttpRoutes routes;
  decltype(HttpOptions::reword) reword;
  // Each open connection is in one, and the one that came to it first is at its front.
  std::list<Connection*> waiting;
  std::list<Connection*> answering;
  size_t arriving_bytes = 0;
  bool stopping = false;
  asio::io_context io{1};
  Mailbox mailbox{[this](Task task) { asio::post(io.get_executor(), std::move(task)); }};

  bool is_full() const { return waiting.size() + answering.size() >= limits.max_connections; }
  bool takes_posts() const {
    return answering.size() + std::max(1, limits.max_connections / 16) < limits.max_connections;
  }
};

// Lives as long as a read, a write or a Call is pending on it. It reads on while it answers, which
// is how it learns that the client has gone.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(tcp::socket socket, Port& port)
      : socket_(std::move(socket)), port_(port), place_(list_->insert(list_->end(), this)) {}
  ~Connection() { Leave(); }

  // In plaintext if `tls` is null.
  void Start(const Tls* tls) {
    RestartTimer();
    if (tls == nullptr) return Receive();
    SSL_CTX_up_ref(tls->context.get());
    asio::ssl::context context(tls->context.get());  // Owns that reference.
    encrypted_.emplace(socket_, context)
        .async_handshake(asio::ssl::stream_base::server,
                         [self = shared_from_this()](error_code error) {
                           if (!error) self->Receive();
                         });
  }

  void Send(std::string bytes, Task sent) {
    output_.push_back({std::move(bytes), std::move(sent)});
    if (output_.size() == 1) SendFirst();
  }

  void SendLast(std::string bytes, Task sent, bool keep_alive) {
    gone_ = nullptr;
    RestartTimer();
    Send(std::move(bytes), [this, sent = std::move(sent), keep_alive] {
      if (sent) sent();
      if (has_hung_up_ || port_.stopping) return Close();
      JoinEndOf(port_.waiting);
      keep_alive ? AwaitRequest() : Linger();
    });
  }

  void WhenGone(Task gone) {
    gone_ = std::move(gone);
    if (has_hung_up_) HangUp();
  }

  void Close() {
    error_code ignored;
    std::ignore = socket_.close(ignored);
    timer_.cancel();
    Leave();
    HangUp();
  }

 private:
  enum class State { kIdle, kArriving, kAnswering, kLingering };

  struct Output {
    std::string bytes;
    Task sent;
  };

  // The handlers are std::functions, so that Asio's templates are built once.
  using Handler = std::function<void(error_code, size_t)>;

  template <typename Operation>
  void WithStream(const Operation& operation) {
    encrypted_ ? operation(*encrypted_) : operation(socket_);
  }

  void JoinEndOf(std::list<Connection*>& list) {
    if (list_) list.splice(list.end(), *std::exchange(list_, &list), place_);
  }

  void Leave() {
    if (list_) std::exchange(list_, nullptr)->erase(place_);
    DropParser();
  }

  void DropParser() {
    port_.arriving_bytes -= std::exchange(arriving_bytes_, 0);
    parser_.reset();
  }

  void HangUp() {
    has_hung_up_ = true;
    if (const Task gone = std::exchange(gone_, nullptr)) gone();
  }

  // Only when a phase starts, so that trickling bytes does not hold a connection.
  void RestartTimer() {
    if (!socket_.is_open()) return;
    timer_.expires_after(std::chrono::milliseconds(int64_t(port_.limits.timeout_seconds * 1000)));
    timer_.async_wait([weak = weak_from_this(), phase = ++phase_](error_code error) {
      if (const auto self = weak.lock(); self && !error && self->phase_ == phase) self->Close();
    });
  }

  void AwaitRequest() {
    state_ = State::kIdle;
    RestartTimer();
    Parse();
    Receive();
  }

  // Closing with input unread would reset the connection, and the client could lose the reply.
  void Linger() {
    state_ = State::kLingering;
    error_code ignored;
    std::ignore = socket_.shutdown(tcp::socket::shutdown_send, ignored);
    input_.clear();
    Receive();
  }

  void Receive() {
    const bool is_far_ahead = state_ == State::kAnswering && input_.size() >= kReadBytes;
    if (has_hung_up_ || is_far_ahead || std::exchange(is_receiving_, true)) return;
    const Handler handler = [self = shared_from_this()](error_code error, size_t size) {
      self->is_receiving_ = false;
      if (error || self->has_hung_up_) return self->HangUp();
      if (self->state_ != State::kLingering) self->input_.append(self->received_.data(), size);
      self->Parse();
      self->Receive();
    };
    WithStream([&](auto& stream) { stream.async_read_some(asio::buffer(received_), handler); });
  }

  void SendFirst() {
    const Handler handler = [self = shared_from_this()](error_code error, size_t) {
      if (error) self->Close();
      const Task sent = std::move(self->output_.front().sent);
      self->output_.pop_front();
      if (!self->output_.empty()) self->SendFirst();
      if (sent) sent();
    };
    const asio::const_buffer bytes = asio::buffer(output_.front().bytes);
    WithStream([&](auto& stream) { asio::async_write(stream, bytes, handler); });
  }

  void Parse() {
    if (input_.empty() || state_ == State::kAnswering) return;
    if (std::exchange(state_, State::kArriving) == State::kIdle) {
      parser_.emplace(port_.limits.max_body_bytes);
      JoinEndOf(port_.waiting);
      RestartTimer();
    }
    if (const std::optional<HttpError> error = parser_->Consume(input_)) return Refuse(*error);
    if (parser_->done()) return Dispatch();

    port_.arriving_bytes += parser_->body_bytes() - arriving_bytes_;
    arriving_bytes_ = parser_->body_bytes();
    if (arriving_bytes_ > kReadBytes &&
        port_.arriving_bytes > kMaxArrivingBodies * port_.limits.max_body_bytes) {
      return Refuse({429, "too many large requests are arriving at once; retry later"});
    }
    if (parser_->TakeExpectation()) Send(Framing::Continue(), nullptr);
  }

  std::pair<HttpRequest, Framing> TakeRequest() {
    auto [request, framing] = parser_->Take();
    DropParser();
    state_ = State::kAnswering;
    for (auto& header : port_.guard.ReplyHeaders(request))
      framing.headers.push_back(std::move(header));
    return {std::move(request), std::move(framing)};
  }

  // For a reply that no route sees.
  void Answer(const HttpRequest& request, HttpReply reply, const Framing& framing) {
    if (port_.reword) port_.reword(request, reply);
    SendLast(framing.Whole(std::move(reply)), nullptr, framing.keep_alive);
  }

  // For a request that has not arrived whole.
  void Refuse(const HttpError& error) {
    const auto [request, framing] = TakeRequest();
    Answer(request, ErrorReply(error), framing);
  }

  void Dispatch();

  tcp::socket socket_;
  std::optional<asio::ssl::stream<tcp::socket&>> encrypted_;
  Port& port_;
  std::list<Connection*>* list_ = &port_.waiting;  // Null once closed.
  std::list<Connection*>::iterator place_;
  asio::steady_timer timer_{port_.io};
  uint64_t phase_ = 0;  // A timer that was set in an earlier one does nothing.

  State state_ = State::kIdle;
  bool is_receiving_ = false;
  bool has_hung_up_ = false;
  Task gone_;
  std::array<char, kReadBytes> received_;
  std::string input_;
  std::optional<RequestParser> parser_;
  size_t arriving_bytes_ = 0;
  std::deque<Output> output_;
};

// Frames the bytes on its caller's thread, and hands them to the server's.
class Call final : public HttpCall {
 public:
  Call(std::shared_ptr<Connection> connection, Framing framing, Port& port)
      : connection_(std::move(connection)),
        framing_(std::move(framing)),
        mailbox_(port.mailbox),
        work_(port.io.get_executor()) {}

  // The connection must end on its own thread.
  ~Call() override {
    mailbox_.Add([connection = std::move(connection_)] {});
  }

  void Reply(HttpReply reply, Sent sent) override {
    Task task = SendingLast(framing_.Whole(std::move(reply)), std::move(sent));
    // What a route answers at once, such as a probe, goes ahead of the streams.
    work_.get_executor().running_in_this_thread() ? task() : mailbox_.Add(std::move(task));
  }
  void Open(HttpReply head) override { mailbox_.Add(Sending(framing_.StreamHead(head), nullptr)); }
  void Write(std::string bytes, Sent sent) override {
    mailbox_.Add(Sending(framing_.StreamPiece(bytes, /*is_last=*/false), std::move(sent)));
  }
  void End(std::string bytes, Sent sent) override {
    mailbox_.Add(SendingLast(framing_.StreamPiece(bytes, /*is_last=*/true), std::move(sent)));
  }
  void Abort() override {
    mailbox_.Add([connection = connection_] { connection->Close(); });
  }
  void WhenGone(Task gone) override {
    mailbox_.Add(
        [connection = connection_, gone = std::move(gone)] { connection->WhenGone(gone); });
  }

 private:
  Task Sending(std::string bytes, Sent sent) const {
    return [connection = connection_, bytes = std::move(bytes), sent = std::move(sent)]() mutable {
      connection->Send(std::move(bytes), std::move(sent));
    };
  }

  Task SendingLast(std::string bytes, Sent sent) const {
    return [connection = connection_, bytes = std::move(bytes), sent = std::move(sent),
            keep_alive = framing_.keep_alive]() mutable {
      connection->SendLast(std::move(bytes), std::move(sent), keep_alive);
    };
  }

  std::shared_ptr<Connection> connection_;
  const Framing framing_;
  Mailbox& mailbox_;
  asio::executor_work_guard<asio::io_context::executor_type> work_;
};

void Connection::Dispatch() {
  auto [request, framing] = TakeRequest();
  if (std::optional<HttpReply> reply = port_.guard.Intercept(request)) {
    return Answer(request, *std::move(reply), framing);
  }
  if (request.method == "POST" && !port_.takes_posts()) {
    return Answer(
        request,
        ErrorReply({429, "too many requests are open (--max-http-connections); retry later"}),
        framing);
  }
  ++phase_;
  JoinEndOf(port_.answering);
  port_.routes(std::move(request),
               std::make_shared<Call>(shared_from_this(), std::move(framing), port_));
}

class Listener final : public HttpServer {
 public:
  // Throws, as Asio does.
  Listener(const std::string& host, int port, const HttpOptions& options, HttpRoutes routes)
      : security_(options.security),
        shared_{options.limits, options.guard, std::move(routes), options.reword},
        acceptor_(shared_.io, host, port,
                  {.take = [this](tcp::socket socket) { Take(std::move(socket)); },
                   .make_room = [this] { return MakeRoom(); }}),
        thread_([this] { shared_.io.run(); }) {}

  ~Listener() override {
    asio::post(shared_.io.get_executor(),
               Task([this] { Stop(std::chrono::steady_clock::now() + kStopGrace); }));
    thread_.join();
  }

  int port() const override { return acceptor_.port(); }

 private:
  void Take(tcp::socket socket) {
    if (shared_.is_full() && !MakeRoom()) return;
    std::make_shared<Connection>(std::move(socket), shared_)
        ->Start(security_ ? security_->tls().get() : nullptr);
  }

  bool MakeRoom() {
    if (shared_.waiting.empty()) return false;
    shared_.waiting.front()->Close();
    return true;
  }

  void Stop(std::chrono::steady_clock::time_point deadline) {
    shared_.stopping = true;
    acceptor_.Close();
    while (!shared_.waiting.empty()) shared_.waiting.front()->Close();
    if (std::chrono::steady_clock::now() >= deadline) {
      while (!shared_.answering.empty()) shared_.answering.front()->Close();
    }
    if (shared_.answering.empty()) return;
    timer_.expires_after(kStopPoll);
    timer_.async_wait([this, deadline](error_code) { Stop(deadline); });
  }

  const Security* security_;
  Port shared_;
  Acceptor acceptor_;
  asio::steady_timer timer_{shared_.io};
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const std::string& host, int port,
                                                              const HttpOptions& options,
                                                              HttpRoutes routes) {
  try {
    return std::make_unique<Listener>(host, port, options, std::move(routes));
  } catch (const boost::system::system_error& error) {
    return absl::FailedPreconditionError(error.code().message());
  }
}

}  // namespace weft
