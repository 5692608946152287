#include "server/grpc/grpc_server.h"

#include <chrono>
#include <utility>

#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "server/grpc/health_service.h"
#include "server/grpc/inference_service.h"

namespace weft {

struct GrpcServer::Parts {
  explicit Parts(Service& service) : inference(MakeInferenceService(service)), health(service) {}

  std::unique_ptr<grpc::Service> inference;
  HealthService health;
  std::unique_ptr<grpc::Server> server;
  int port = 0;
};

std::unique_ptr<GrpcServer> GrpcServer::Start(Service& service, const std::string& address) {
  auto parts = std::make_unique<Parts>(service);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  // Otherwise a second server on the same port would quietly take half the connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddListeningPort(address, grpc::InsecureServerCredentials(), &parts->port);
  builder.RegisterService(parts->inference.get());
  builder.RegisterService(&parts->health);
  parts->server = builder.BuildAndStart();
  if (!parts->server) return nullptr;
  return std::unique_ptr<GrpcServer>(new GrpcServer(std::move(parts)));
}

GrpcServer::GrpcServer(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

GrpcServer::~GrpcServer() {
  parts_->health.Close();
  parts_->server->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(500));
}

int GrpcServer::port() const { return parts_->port; }

void GrpcServer::RefreshHealth() { parts_->health.Refresh(); }

}  // namespace weft
