#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/security/tls.h"

namespace weft {

class ApiKeys;
template <typename T>
class Reloading;

// Paths. An empty one turns its feature off.
struct SecurityOptions {
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  std::string api_key_file;
};

// The server's certificate and API keys, which follow their files. Thread-safe. It outlives the
// servers that use it.
class Security {
 public:
  static absl::StatusOr<std::unique_ptr<Security>> Open(const SecurityOptions& options);
  ~Security();

  // For a connection that is made now. Null, always, if TLS is off.
  std::shared_ptr<const Tls> tls() const;

  // Takes the value of an `authorization` header, and gives the caller's tenant or
  // UNAUTHENTICATED. With no key file, all are one tenant.
  absl::StatusOr<std::string> Authenticate(std::string_view authorization) const;

 private:
  Security();

  std::unique_ptr<Reloading<Tls>> tls_;
  std::unique_ptr<Reloading<ApiKeys>> keys_;
};

}  // namespace weft
