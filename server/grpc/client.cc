#include "server/grpc/client.h"

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"
#include "runtime/base/status.h"
#include "server/grpc/http_probe.h"
#include "server/grpc/resume_point.h"
#include "server/log/log.h"
#include "server/net/url.h"
#include "server/security/api_keys.h"
#include "server/security/tls.h"
#include "weft/v1/inference.grpc.pb.h"

namespace weft {
namespace {

constexpr auto kRetryDelay = std::chrono::milliseconds(100);
constexpr auto kAnswerTimeout = std::chrono::seconds(10);

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> Credentials(
    const ClientOptions& options) {
  if (options.client_cert.empty() != options.client_key.empty()) {
    return absl::InvalidArgumentError("--client-cert and --client-key must be given together");
  }
  if (!options.uses_tls()) return grpc::InsecureChannelCredentials();
  WEFT_ASSIGN_OR_RETURN(const std::vector<FileText> files,
                        ReadFiles({{"--client-cert", options.client_cert},
                                   {"--client-key", options.client_key},
                                   {"--ca-cert", options.ca_cert}}));
  WEFT_ASSIGN_OR_RETURN(const std::shared_ptr<const Tls> tls, Tls::Parse(files));
  return grpc::SslCredentials({.pem_root_certs = tls->authorities,
                               .pem_private_key = tls->key,
                               .pem_cert_chain = tls->chain});
}

grpc::ChannelArguments ArgumentsFor(const std::string& address, bool can_resume) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, kRetryDelay.count());
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  if (IsLoopback(address)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  if (can_resume) {
    // A machine that loses its power or its network closes no connection.
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 10'000);
    arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  }
  return arguments;
}

// Whether any server would give this answer.
bool IsCallersFault(const absl::Status& status) {
  return absl::IsInvalidArgument(status) || absl::IsUnauthenticated(status);
}

struct Server {
  std::string address;
  std::shared_ptr<grpc::Channel> channel;
  std::unique_ptr<v1::InferenceService::Stub> stub;

  bool connected() const {
    return channel->GetState(/*try_to_connect=*/true) == GRPC_CHANNEL_READY;
  }

  void Pause() const {
    if (connected()) return std::this_thread::sleep_for(kRetryDelay);
    // Unlike sleeping, this lets gRPC work on the connection.
    channel->WaitForConnected(std::chrono::system_clock::now() + kRetryDelay);
  }

  // Why GetModel failed, in words that help. UNAVAILABLE if waiting might.
  absl::Status Explain(const absl::Status& status, bool uses_tls) const {
    if (absl::IsUnauthenticated(status)) {
      return absl::UnauthenticatedError(
          absl::StrCat(address, ": ", status.message(), " (--api-key)"));
    }
    if (const auto advice = connected() ? std::nullopt : AdviceOnHttpPort(address, uses_tls)) {
      // Anything but Weft may be a proxy, with a server behind it that is still to come.
      return advice->is_weft ? absl::FailedPreconditionError(advice->text)
                             : absl::UnavailableError(advice->text);
    }
    if (!absl::IsUnavailable(status) && !absl::IsDeadlineExceeded(status)) {
      return {status.code(), absl::StrCat("no Weft server at ", address, ": ", status.ToString())};
    }
    return absl::UnavailableError(
        connected() ? absl::StrCat("the server at ", address, " is not ready: ", status.message())
                    : absl::StrCat("no server answers at ", address,
                                   "; start one with `weft serve MODEL`, or check the TLS flags"));
  }
};

}  // namespace

class Client::Servers {
 public:
  Servers(const ClientOptions& options,
          const std::shared_ptr<grpc::ChannelCredentials>& credentials)
      : api_key_(options.api_key), patience_(options.wait_seconds) {
    for (const std::string& address : options.addresses) {
      const auto channel = grpc::CreateCustomChannel(
          address, credentials, ArgumentsFor(address, options.addresses.size() > 1));
      list_.push_back({address, channel, v1::InferenceService::NewStub(channel)});
    }
  }

  bool several() const { return list_.size() > 1; }
  const Server& current() const { return list_[current_]; }

  void Authorize(grpc::ClientContext& context) const {
    if (!api_key_.empty()) context.AddMetadata("authorization", "Bearer " + api_key_);
  }

  // Asks each in turn, starting with the one that last served, until one gives OK or the caller is
  // at fault. It goes round again while it has patience and a server might come back.
  absl::Status FindOne(const std::function<absl::Status(const Server&)>& ask) {
    const auto give_up = std::chrono::steady_clock::now() + patience_;
    while (true) {
      const size_t first = current_;
      std::vector<std::string> messages;
      absl::StatusCode code = absl::StatusCode::kUnknown;
      for (size_t tried = 0; tried < list_.size(); ++tried) {
        const size_t index = (first + tried) % list_.size();
        absl::Status status = ask(list_[index]);
        if (status.ok()) current_ = index;
        if (status.ok() || IsCallersFault(status)) return status;
        messages.emplace_back(status.message());
        if (code != absl::StatusCode::kUnavailable) code = status.code();
      }
      if (code != absl::StatusCode::kUnavailable || std::chrono::steady_clock::now() >= give_up) {
        return {code, absl::StrJoin(messages, "; ")};
      }
      for (const Server& server : list_) server.Pause();
    }
  }

  // One call, from `point` on.
  absl::Status Stream(const Server& server, ResumePoint& point, const OnDelta& on_delta,
                      const std::stop_token& stop) const {
    grpc::ClientContext context;
    const std::stop_callback cancel(stop, [&context] { context.TryCancel(); });
    Authorize(context);
    const auto reader = server.stub->GenerateStream(&context, point.request());
    v1::GenerateResponse chunk;
    while (reader->Read(&chunk)) {
      if (chunk.has_seed() && point.tokens() > 0) {
        Log(LogLevel::kWarning, absl::StrCat("the stream broke after ", point.tokens(),
                                             " tokens; going on at ", server.address));
      }
      point.Advance(chunk);
      for (const v1::Choice& delta : chunk.choices()) on_delta(delta);
    }
    absl::Status status = FromGrpc(reader->Finish());
    if (point.usage()) return absl::OkStatus();
    return status.ok() ? absl::InternalError("the stream ended before the reply did") : status;
  }

 private:
  const std::string api_key_;
  const std::chrono::duration<double> patience_;
  std::vector<Server> list_;
  std::atomic<size_t> current_ = 0;
};

absl::StatusOr<Client> Client::Connect(const ClientOptions& options) {
  if (!options.api_key.empty() && !IsWellFormedApiKey(options.api_key)) {
    return absl::InvalidArgumentError("--api-key must be printable ASCII with no space");
  }
  WEFT_ASSIGN_OR_RETURN(const auto credentials, Credentials(options));
  Client client;
  client.servers_ = std::make_shared<Servers>(options, credentials);
  WEFT_RETURN_IF_ERROR(client.servers_->FindOne([&](const Server& server) {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + kAnswerTimeout);
    client.servers_->Authorize(context);
    const absl::Status status = FromGrpc(server.stub->GetModel(&context, {}, &client.model_));
    return status.ok() ? status : server.Explain(status, options.uses_tls());
  }));
  return client;
}

absl::StatusOr<v1::Usage> Client::Stream(const v1::GenerateRequest& request,
                                         const OnDelta& on_delta,
                                         const std::stop_token& stop) const {
  ResumePoint point(request);
  const auto make_progress = [&](const Server& server) {
    const int before = point.tokens();
    const absl::Status status = servers_->Stream(server, point, on_delta, stop);
    if (status.ok() || stop.stop_requested() || point.tokens() > before) return absl::OkStatus();
    return absl::Status(status.code(), absl::StrCat(server.address, ": ", status.message()));
  };
  while (true) {
    if (const std::optional<v1::Usage>& usage = point.usage()) return *usage;
    if (stop.stop_requested()) return absl::CancelledError("stopped");
    WEFT_RETURN_IF_ERROR(servers_->several()
                             ? servers_->FindOne(make_progress)
                             : servers_->Stream(servers_->current(), point, on_delta, stop));
  }
}

}  // namespace weft
