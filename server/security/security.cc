#include "server/security/security.h"

#include "runtime/base/status.h"
#include "server/security/api_keys.h"
#include "server/security/reloading.h"

namespace weft {

Security::Security() = default;
Security::~Security() = default;

absl::StatusOr<std::unique_ptr<Security>> Security::Open(const SecurityOptions& options) {
  if (options.tls_cert.empty() != options.tls_key.empty()) {
    return absl::InvalidArgumentError("--tls-cert and --tls-key must be given together");
  }
  if (options.tls_cert.empty() && !options.tls_client_ca.empty()) {
    return absl::InvalidArgumentError("--tls-client-ca needs --tls-cert and --tls-key");
  }
  std::unique_ptr<Security> security(new Security());
  if (!options.tls_cert.empty()) {
    WEFT_ASSIGN_OR_RETURN(
        security->tls_,
        Reloading<Tls>::Open("tls", {options.tls_cert, options.tls_key, options.tls_client_ca}));
  }
  if (!options.api_key_file.empty()) {
    WEFT_ASSIGN_OR_RETURN(security->keys_,
                          Reloading<ApiKeys>::Open("api_keys", {options.api_key_file}));
  }
  return security;
}

std::shared_ptr<const Tls> Security::tls() const { return tls_ ? tls_->Get() : nullptr; }

absl::StatusOr<std::string> Security::Authenticate(std::string_view authorization) const {
  if (!keys_) return std::string();
  return keys_->Get()->Identify(authorization);
}

}  // namespace weft
