#pragma once

#include <openssl/types.h>

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/security/file_text.h"

namespace weft {

// One side's TLS files, checked: gRPC takes the PEM texts, and HTTP the context.
struct Tls {
  // Takes a certificate chain, its private key, and the authorities that the peer's certificate
  // must come from. The first two go together; a file that is not given leaves its text empty.
  static absl::StatusOr<std::shared_ptr<const Tls>> Parse(const std::vector<FileText>& files);

  std::string chain;
  std::string key;
  std::string authorities;
  std::shared_ptr<SSL_CTX> context;
};

}  // namespace weft
