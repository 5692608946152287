#include "server/grpc/grpc_server.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <utility>

#include "grpc/grpc.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "runtime/base/status.h"
#include "server/grpc/handover.h"
#include "server/grpc/health_service.h"
#include "server/grpc/inference_service.h"
#include "server/grpc/tls_credentials.h"
#include "server/kserve/kserve_service.h"

namespace weft {
namespace {

constexpr int kMaxRequestBytes = 4 << 20;

void ShapeConnections(grpc::ServerBuilder& builder, const ConnectionOptions& options) {
  const auto set_seconds = [&builder](const char* name, double seconds) {
    builder.AddChannelArgument(name, static_cast<int>(seconds * 1000));
  };
  builder.SetMaxReceiveMessageSize(kMaxRequestBytes);

  set_seconds(GRPC_ARG_KEEPALIVE_TIME_MS, options.keepalive_seconds);
  set_seconds(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, std::min(options.keepalive_seconds, 20.0));
  // A request in the queue sends nothing for long, and pings must go on, both ways.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  set_seconds(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5);

  if (!options.max_age_seconds) return;
  set_seconds(GRPC_ARG_MAX_CONNECTION_AGE_MS, *options.max_age_seconds);
  constexpr int kForever = std::numeric_limits<int>::max();
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_GRACE_MS, kForever);
}

}  // namespace

struct GrpcServer::Parts {
  Parts(Service& service, const Security& security)
      : inference(MakeInferenceService(service, security)),
        kserve(kserve::MakeService(service, security)),
        health(service) {}

  std::unique_ptr<grpc::Service> inference;
  std::unique_ptr<grpc::Service> kserve;
  HealthService health;
  std::shared_ptr<grpc::ServerCredentials> credentials;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> entrance;
  std::unique_ptr<grpc::Server> server;
  std::unique_ptr<Handover> handover;
};

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(Service& service,
                                                              const Security& security,
                                                              const std::string& host, int port,
                                                              const ConnectionOptions& options) {
  auto parts = std::make_unique<Parts>(service, security);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  ShapeConnections(builder, options);
  parts->credentials =
      security.tls() ? TlsCredentials(security) : grpc::InsecureServerCredentials();
  parts->entrance = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, parts->credentials);
  builder.RegisterService(parts->inference.get());
  builder.RegisterService(parts->kserve.get());
  builder.RegisterService(&parts->health);
  parts->server = builder.BuildAndStart();
  if (!parts->server) return absl::InternalError("gRPC did not start");

  const auto take = [&entrance = *parts->entrance](int descriptor) {
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
    connection.fd = descriptor;
    entrance.HandleNewConnection(&connection);
  };
  WEFT_ASSIGN_OR_RETURN(parts->handover, Handover::Start(host, port, take));
  return std::unique_ptr<GrpcServer>(new GrpcServer(std::move(parts)));
}

GrpcServer::GrpcServer(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

GrpcServer::~GrpcServer() {
  parts_->handover.reset();
  parts_->health.Close();
  parts_->server->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(500));
}

int GrpcServer::port() const { return parts_->handover->port(); }

void GrpcServer::RefreshHealth() { parts_->health.Refresh(); }

}  // namespace weft
