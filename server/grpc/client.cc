#include "server/grpc/client.h"

#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"
#include "weft/v1/inference.grpc.pb.h"

namespace weft {
namespace {

constexpr auto kRetryDelay = std::chrono::milliseconds(100);
constexpr auto kAnswerTimeout = std::chrono::seconds(10);

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

bool IsLoopback(const std::string& address) {
  return absl::StartsWith(address, "127.") || absl::StartsWith(address, "localhost:") ||
         absl::StartsWith(address, "[::1]");
}

std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, kRetryDelay.count());
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // A proxy that is set for the hub's sake cannot reach this machine's loopback.
  if (IsLoopback(address)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

}  // namespace

struct Client::Connection {
  std::unique_ptr<v1::InferenceService::Stub> stub;
};

absl::StatusOr<Client> Client::Connect(const std::string& address,
                                       std::chrono::duration<double> patience) {
  const std::shared_ptr<grpc::Channel> channel = OpenChannel(address);
  Client client;
  client.connection_ = std::make_shared<Connection>();
  client.connection_->stub = v1::InferenceService::NewStub(channel);

  const auto give_up = std::chrono::steady_clock::now() + patience;
  while (true) {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + kAnswerTimeout);
    const absl::Status status =
        FromGrpc(client.connection_->stub->GetModel(&context, {}, &client.model_));
    if (status.ok()) return client;
    if (!absl::IsUnavailable(status) && !absl::IsDeadlineExceeded(status)) {
      return absl::Status(status.code(),
                          absl::StrCat("no Weft server at ", address, ": ", status.ToString()));
    }
    const bool connected = channel->GetState(/*try_to_connect=*/true) == GRPC_CHANNEL_READY;
    if (std::chrono::steady_clock::now() >= give_up) {
      return absl::UnavailableError(
          connected ? absl::StrCat("the server at ", address, " is not ready: ", status.message())
                    : absl::StrCat("no server answers at ", address,
                                   "; start one with `weft serve MODEL`"));
    }
    if (connected) {
      std::this_thread::sleep_for(kRetryDelay);
    } else {
      // Unlike sleeping, this lets gRPC work on the connection.
      channel->WaitForConnected(std::chrono::system_clock::now() + kRetryDelay);
    }
  }
}

absl::StatusOr<v1::Usage> Client::Stream(
    const v1::GenerateRequest& request,
    const std::function<void(const v1::Choice&)>& on_delta) const {
  grpc::ClientContext context;
  const auto reader = connection_->stub->GenerateStream(&context, request);
  v1::GenerateResponse chunk;
  v1::Usage usage;
  while (reader->Read(&chunk)) {
    for (const v1::Choice& delta : chunk.choices()) on_delta(delta);
    if (chunk.has_usage()) usage = chunk.usage();
  }
  absl::Status status = FromGrpc(reader->Finish());
  if (!status.ok()) return status;
  return usage;
}

}  // namespace weft
