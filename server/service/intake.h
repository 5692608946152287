#pragma once

#include <cstddef>
#include <mutex>

#include "absl/status/status.h"
#include "runtime/constraint/fair_threads.h"

namespace weft {

// Templates, tokenizing and compiling can take long. They get threads of their own, so that they
// hold up neither a running stream nor a network thread, and a bounded queue in front. Thread-safe.
class Intake {
 public:
  Intake(const FairThreads::Options& threads, size_t max_requests, size_t max_bytes)
      : max_requests_(max_requests), max_bytes_(max_bytes), pool_(threads) {}

  // Queues `task`, which reads a request of `bytes`. Once what waits has reached either limit, it
  // gives RESOURCE_EXHAUSTED instead.
  absl::Status Post(size_t bytes, FairThreads::Task task, FairThreads::Objection objection = {});

  // Stops the work on constraints, now and from now on.
  void Interrupt(const absl::Status& reason) { pool_.Interrupt(reason); }

  // Runs what is left, and ends the threads.
  void Join() { pool_.Join(); }

 private:
  const size_t max_requests_;
  const size_t max_bytes_;
  std::mutex mutex_;
  size_t waiting_requests_ = 0;
  size_t waiting_bytes_ = 0;
  FairThreads pool_;  // Last, since its tasks use the above.
};

}  // namespace weft
