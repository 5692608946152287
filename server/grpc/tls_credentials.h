#pragma once

#include <memory>

#include "grpcpp/security/server_credentials.h"
#include "server/security/security.h"

namespace weft {

// Each handshake uses the certificate that `security` has then. It must have one.
std::shared_ptr<grpc::ServerCredentials> TlsCredentials(const Security& security);

}  // namespace weft
