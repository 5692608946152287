// What every wire protocol shares: the model, the server's state, and threads to work on.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "boost/asio/thread_pool.hpp"
#include "runtime/generator/generator.h"
#include "server/metrics/metrics.h"
#include "server/service/intake.h"
#include "server/service/reader_watchdog.h"

namespace weft {

class Tracer;

const char* Version();

struct ServiceOptions {
  // The generator's own.
  int max_queue = 0;
  int max_queue_tokens = 0;
  std::chrono::duration<double> slow_reader_timeout = std::chrono::minutes(1);
  bool logs_requests = true;
  Tracer* tracer = nullptr;  // Null for none. It outlives the service.
};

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

    // RESOURCE_EXHAUSTED if the generator's queue is full. Generator::Start would say so too, but
    // only after the request has waited its turn and been tokenized.
    absl::Status CheckQueue() const;

   private:
    friend class Service;
    explicit Admission(Service& service) : service_(service) { ++service_.admitted_; }

    Service& service_;
  };

  Service(const ServiceOptions& options, std::string metrics_prefix);
  ~Service();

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

  const ServiceOptions& options() const { return options_; }

  Intake& intake() { return intake_; }
  // Takes over the requests that have a constraint to compile, which can take seconds.
  Intake& compiling() { return compiling_; }
  // Loads and unloads adapters, one at a time.
  Intake& adapter_changes() { return adapter_changes_; }
  // For turning tokens into text and writing it.
  boost::asio::thread_pool& delivery() { return delivery_; }
  ReaderWatchdog& watchdog() { return watchdog_; }

 private:
  absl::Status ReadinessLocked() const;

  const ServiceOptions options_;
  const std::string metrics_prefix_;
  mutable std::mutex mutex_;
  // Both are set once.
  std::unique_ptr<Generator> generator_;
  std::unique_ptr<Metrics> metrics_;
  bool draining_ = false;
  std::atomic<int> admitted_ = 0;

  // Last, since each has threads that use what is above it.
  boost::asio::thread_pool delivery_;
  ReaderWatchdog watchdog_;
  Intake adapter_changes_;
  Intake compiling_;
  Intake intake_;
};

}  // namespace weft
