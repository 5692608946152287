#include "server/grpc/health_service.h"

#include <utility>

namespace weft {

// gRPC never runs a reaction from inside StartWrite or Finish, so both are safe under the lock.
class HealthService::Watcher final : public grpc::ServerWriteReactor<Response> {
 public:
  Watcher(HealthService& health, std::string name) : health_(health), name_(std::move(name)) {}

  // Needs the lock.
  void Update() {
    if (writing_) return;
    const Response::ServingStatus status = health_.StatusOf(name_);
    if (!cancelled_ && status != sent_.status()) {
      writing_ = true;
      sent_.set_status(status);
      StartWrite(&sent_);
    } else if (cancelled_ || health_.closed_) {
      writing_ = true;
      Finish({grpc::StatusCode::UNAVAILABLE, "the server is shutting down"});
    }
  }

  void OnWriteDone(bool ok) override {
    const std::lock_guard lock(health_.mutex_);
    writing_ = false;
    cancelled_ |= !ok;
    Update();
  }

  void OnCancel() override {
    const std::lock_guard lock(health_.mutex_);
    cancelled_ = true;
    Update();
  }

  void OnDone() override {
    {
      const std::lock_guard lock(health_.mutex_);
      health_.watchers_.erase(this);
    }
    delete this;
  }

 private:
  HealthService& health_;
  const std::string name_;
  Response sent_;
  bool writing_ = false;  // Stays set after Finish.
  bool cancelled_ = false;
};

grpc::ServerUnaryReactor* HealthService::Check(grpc::CallbackServerContext* context,
                                               const Request* request, Response* response) {
  response->set_status(StatusOf(request->service()));
  grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
  reactor->Finish(response->status() == Response::SERVICE_UNKNOWN
                      ? grpc::Status(grpc::StatusCode::NOT_FOUND,
                                     "service must be \"liveness\", \"readiness\" or empty")
                      : grpc::Status::OK);
  return reactor;
}

grpc::ServerWriteReactor<HealthService::Response>* HealthService::Watch(
    grpc::CallbackServerContext* /*context*/, const Request* request) {
  auto* watcher = new Watcher(*this, request->service());
  const std::lock_guard lock(mutex_);
  watchers_.insert(watcher);
  watcher->Update();
  return watcher;
}

void HealthService::Refresh() {
  const std::lock_guard lock(mutex_);
  for (Watcher* watcher : watchers_) watcher->Update();
}

void HealthService::Close() {
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
  }
  Refresh();
}

HealthService::Response::ServingStatus HealthService::StatusOf(const std::string& name) const {
  const auto serving_if = [](const absl::Status& status) {
    return status.ok() ? Response::SERVING : Response::NOT_SERVING;
  };
  if (name == "liveness") return serving_if(service_.liveness());
  if (name.empty() || name == "readiness" || name == "weft.v1.InferenceService") {
    return serving_if(service_.readiness());
  }
  return Response::SERVICE_UNKNOWN;
}

}  // namespace weft
