// grpc.health.v1. The service that comes with gRPC says SERVING until told otherwise, and is hidden
// from reflection.
#pragma once

#include <mutex>
#include <set>
#include <string>

#include "grpc/health/v1/health.grpc.pb.h"
#include "server/service/service.h"

namespace weft {

// Thread-safe.
class HealthService final : public grpc::health::v1::Health::CallbackService {
 public:
  using Request = grpc::health::v1::HealthCheckRequest;
  using Response = grpc::health::v1::HealthCheckResponse;

  explicit HealthService(const weft::Service& service) : service_(service) {}

  grpc::ServerUnaryReactor* Check(grpc::CallbackServerContext* context, const Request* request,
                                  Response* response) override;
  grpc::ServerWriteReactor<Response>* Watch(grpc::CallbackServerContext* context,
                                            const Request* request) override;

  // Tells each watcher if its state has changed.
  void Refresh();

  // Ends every watch, which would otherwise hold up the server's shutdown.
  void Close();

 private:
  class Watcher;

  Response::ServingStatus StatusOf(const std::string& name) const;

  const weft::Service& service_;
  std::mutex mutex_;  // Also guards the watchers' state.
  std::set<Watcher*> watchers_;
  bool closed_ = false;
};

}  // namespace weft
