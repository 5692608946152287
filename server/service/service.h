// What every wire protocol shares: the model, the server's state, and threads to work on.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/generator/generator.h"
#include "server/metrics/metrics.h"
#include "server/service/worker_pool.h"

namespace weft {

const char* Version();

// Goes from loading to ready to draining. Thread-safe. It outlives the servers that use it.
class Service {
 public:
  // The right to use the model. A drain waits until all are gone.
  class Admission {
   public:
    Admission(const Admission&) = delete;
    Admission& operator=(const Admission&) = delete;
    ~Admission() { --service_.admitted_; }

    Generator& generator() const { return *service_.generator_; }

   private:
    friend class Service;
    explicit Admission(Service& service) : service_(service) { ++service_.admitted_; }

    Service& service_;
  };

  Service();

  void SetReady(std::unique_ptr<Generator> generator);
  void BeginDrain();
  // Ends what a drain has left with UNAVAILABLE.
  void AbortRequests();

  absl::Status liveness() const;
  absl::Status readiness() const;

  // Fails as readiness() does.
  absl::StatusOr<std::shared_ptr<const Admission>> Admit();
  int admitted() const { return admitted_; }

  // Null while the model loads, since the metrics carry its name.
  Metrics* metrics() const;
  std::string ScrapeMetrics() const;

  // Templates and tokenizing can take long. They get threads of their own, so that they hold up
  // neither a running stream nor a network thread.
  WorkerPool& intake() { return intake_; }
  // For turning tokens into text and writing it.
  WorkerPool& delivery() { return delivery_; }

 private:
  absl::Status ReadinessLocked() const;

  mutable std::mutex mutex_;
  // Both are set once.
  std::unique_ptr<Generator> generator_;
  std::unique_ptr<Metrics> metrics_;
  bool draining_ = false;
  std::atomic<int> admitted_ = 0;

  // Last, since their tasks use the above. Intake posts to delivery.
  WorkerPool delivery_;
  WorkerPool intake_;
};

}  // namespace weft
