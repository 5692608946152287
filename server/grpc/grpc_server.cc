#include "server/grpc/grpc_server.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <utility>

#include "grpc/grpc.h"
#include "grpc/grpc_security.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "server/grpc/health_service.h"
#include "server/grpc/inference_service.h"
#include "server/kserve/kserve_service.h"

namespace weft {
namespace {

constexpr int kMaxRequestBytes = 4 << 20;

// gRPC's own file watcher would take up a bad file. Its C core can ask us instead, before each
// handshake.
class TlsCredentials final : public grpc::ServerCredentials {
 public:
  explicit TlsCredentials(const Security& security) : security_(security) {
    const auto client_certificate =
        security.tls()->authorities.empty()
            ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
            : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY;
    credentials_ = grpc_ssl_server_credentials_create_with_options(
        grpc_ssl_server_credentials_create_options_using_config_fetcher(client_certificate, Fetch,
                                                                        this));
  }
  ~TlsCredentials() override { grpc_server_credentials_release(credentials_); }

 private:
  // gRPC calls it under a lock.
  static grpc_ssl_certificate_config_reload_status Fetch(
      void* data, grpc_ssl_server_certificate_config** config) {
    auto& self = *static_cast<TlsCredentials*>(data);
    const std::shared_ptr<const Tls> tls = self.security_.tls();
    if (std::exchange(self.in_use_, tls) == tls)
      return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    const grpc_ssl_pem_key_cert_pair pair = {tls->key.c_str(), tls->chain.c_str()};
    // gRPC aborts unless there are authorities, even if it asks no client for a certificate.
    const std::string& authorities = tls->authorities.empty() ? tls->chain : tls->authorities;
    *config = grpc_ssl_server_certificate_config_create(authorities.c_str(), &pair, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
  }

  int AddPortToServer(const std::string& address, grpc_server* server) override {
    return grpc_server_add_http2_port(server, address.c_str(), credentials_);
  }

  // The services check API keys themselves, so nothing sets one.
  void SetAuthMetadataProcessor(
      const std::shared_ptr<grpc::AuthMetadataProcessor>& /*processor*/) override {}

  const Security& security_;
  std::shared_ptr<const Tls> in_use_;
  grpc_server_credentials* credentials_;
};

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
  std::unique_ptr<grpc::Server> server;
  int port = 0;
};

std::unique_ptr<GrpcServer> GrpcServer::Start(Service& service, const Security& security,
                                              const std::string& address,
                                              const ConnectionOptions& options) {
  auto parts = std::make_unique<Parts>(service, security);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  // Otherwise a second server on the same port would quietly take half the connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  ShapeConnections(builder, options);
  parts->credentials = security.tls() ? std::make_shared<TlsCredentials>(security)
                                      : grpc::InsecureServerCredentials();
  builder.AddListeningPort(address, parts->credentials, &parts->port);
  builder.RegisterService(parts->inference.get());
  builder.RegisterService(parts->kserve.get());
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
