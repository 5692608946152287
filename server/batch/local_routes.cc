#include "server/batch/local_routes.h"

#include "kernels/check.h"
#include "server/anthropic/routes.h"
#include "server/openai/routes.h"

namespace weft::batch {

class LocalRoutes::Call final : public HttpCall {
 public:
  Call(LocalRoutes& routes, uint64_t key) : routes_(routes), key_(key) {}

  void Reply(HttpReply reply, Sent sent) override {
    if (sent) sent();
    const std::lock_guard lock(routes_.mutex_);
    routes_.replies_.emplace_back(key_, std::move(reply));
    routes_.replied_.notify_one();
  }

  // The others follow Open, which is only for a stream.
  void Open(HttpReply /*head*/) override { WEFT_CHECK(false); }
  void Write(std::string /*bytes*/, Sent /*sent*/) override {}
  void End(std::string /*bytes*/, Sent /*sent*/) override {}
  void Abort() override {}
  void WhenGone(std::function<void()> /*gone*/) override {}

 private:
  LocalRoutes& routes_;
  const uint64_t key_;
};

LocalRoutes::LocalRoutes(std::unique_ptr<Generator> generator, const ServiceOptions& options)
    : service_(options, /*metrics_prefix=*/"weft_"),
      routes_(anthropic::Routes(service_, *no_keys_, openai::Routes(service_, *no_keys_))) {
  service_.SetReady(std::move(generator));
}

LocalRoutes::~LocalRoutes() {
  service_.AbortRequests();
  while (open_ > 0) Await();
}

void LocalRoutes::Send(uint64_t key, HttpRequest request) {
  ++open_;
  routes_(std::move(request), std::make_shared<Call>(*this, key));
}

std::pair<uint64_t, HttpReply> LocalRoutes::Await() {
  std::unique_lock lock(mutex_);
  replied_.wait(lock, [this] { return !replies_.empty(); });
  std::pair<uint64_t, HttpReply> next = std::move(replies_.front());
  replies_.pop_front();
  --open_;
  return next;
}

}  // namespace weft::batch
