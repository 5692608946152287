// gRPC's own file watcher would take up a bad file. Its C core can ask us instead, before each
// handshake.
#include "server/grpc/tls_credentials.h"

#include <string>
#include <type_traits>
#include <utility>

#include "grpc/grpc.h"
#include "grpc/grpc_security.h"
#if __has_include("grpc/credentials.h")
#include "grpc/credentials.h"
#endif

namespace weft {
namespace {

// Owns credentials of the C core. In current releases of gRPC the base class does that.
template <typename Base, bool = std::is_abstract_v<Base>>
class CoreCredentials : public Base {
 public:
  explicit CoreCredentials(grpc_server_credentials* credentials) : Base(credentials) {}
};

// In those of Debian 12 and Ubuntu 24.04 it is only an interface.
template <typename Base>
class CoreCredentials<Base, true> : public Base {
 public:
  explicit CoreCredentials(grpc_server_credentials* credentials) : credentials_(credentials) {}
  ~CoreCredentials() override { grpc_server_credentials_release(credentials_); }

 private:
  int AddPortToServer(const std::string& address, grpc_server* server) override {
    return grpc_server_add_http2_port(server, address.c_str(), credentials_);
  }

  // The services check API keys themselves, so nothing sets one.
  void SetAuthMetadataProcessor(
      const std::shared_ptr<grpc::AuthMetadataProcessor>& /*processor*/) override {}

  grpc_server_credentials* credentials_;
};

struct Certificates {
  // gRPC calls it under a lock.
  static grpc_ssl_certificate_config_reload_status Fetch(
      void* data, grpc_ssl_server_certificate_config** config) {
    auto& self = *static_cast<Certificates*>(data);
    const std::shared_ptr<const Tls> tls = self.security.tls();
    if (std::exchange(self.in_use, tls) == tls) return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    const grpc_ssl_pem_key_cert_pair pair = {tls->key.c_str(), tls->chain.c_str()};
    // gRPC aborts unless there are authorities, even if it asks no client for a certificate.
    const std::string& authorities = tls->authorities.empty() ? tls->chain : tls->authorities;
    *config = grpc_ssl_server_certificate_config_create(authorities.c_str(), &pair, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
  }

  grpc_server_credentials* NewCredentials() {
    const auto client_certificate =
        security.tls()->authorities.empty()
            ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
            : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY;
    return grpc_ssl_server_credentials_create_with_options(
        grpc_ssl_server_credentials_create_options_using_config_fetcher(client_certificate, Fetch,
                                                                        this));
  }

  const Security& security;
  std::shared_ptr<const Tls> in_use;
};

class ReloadingCredentials final : private Certificates,
                                   public CoreCredentials<grpc::ServerCredentials> {
 public:
  explicit ReloadingCredentials(const Security& source)
      : Certificates{source}, CoreCredentials(NewCredentials()) {}
};

}  // namespace

std::shared_ptr<grpc::ServerCredentials> TlsCredentials(const Security& security) {
  return std::make_shared<ReloadingCredentials>(security);
}

}  // namespace weft
