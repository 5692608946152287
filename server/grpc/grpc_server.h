#pragma once

#include <memory>
#include <string>

#include "server/service/service.h"

namespace weft {

// The gRPC port: inference, health and reflection.
class GrpcServer {
 public:
  // `address` is host:port, where port 0 picks a free one. Null if it cannot listen there: gRPC
  // does not say why.
  static std::unique_ptr<GrpcServer> Start(Service& service, const std::string& address);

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
