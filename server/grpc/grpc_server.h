#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "server/security/security.h"
#include "server/service/service.h"

namespace weft {

struct ConnectionOptions {
  double keepalive_seconds = 60;
  std::optional<double> max_age_seconds;
};

// The gRPC port: weft.v1, KServe, health and reflection.
class GrpcServer {
 public:
  // Port 0 picks a free one. An error's message is only the cause: "Address already in use".
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(Service& service,
                                                           const Security& security,
                                                           const std::string& host, int port,
                                                           const ConnectionOptions& options);

  // Cancels the calls that do not end within a moment.
  ~GrpcServer();

  int port() const;

  // Tells those who watch the service's health of any change.
  void RefreshHealth();

 private:
  struct Parts;
  explicit GrpcServer(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace weft
