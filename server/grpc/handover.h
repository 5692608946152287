#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace weft {

// Accepts the gRPC port's connections on a thread of its own, and hands each to gRPC. gRPC's own
// listener, in the releases of Debian 12 and Ubuntu 24.04, stops for good the first time that the
// process runs out of descriptors (https://github.com/grpc/grpc/issues/20418).
class Handover {
 public:
  // `take` owns the descriptor that it is given. Port 0 picks a free one. An error's message is
  // only the cause: "Address already in use".
  static absl::StatusOr<std::unique_ptr<Handover>> Start(const std::string& host, int port,
                                                         std::function<void(int descriptor)> take);

  // Closes the port. Connections that were handed over stay open.
  virtual ~Handover() = default;

  virtual int port() const = 0;
};

}  // namespace weft
