#include "server/service/service.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/cpu/cpu.h"
#include "runtime/base/status.h"
#include "server/tracing/tracer.h"

namespace weft {
namespace {

// A request that is not yet tokenized is measured in bytes. Real text has far fewer for each token.
constexpr size_t kIntakeBytesPerToken = 16;
constexpr size_t kAdapterChangeBytes = 4 << 20;
constexpr int kCompilingThreads = 8;
constexpr int kCompilingNiceness = 5;  // So that compiling yields to generation.

int PoolThreads() { return std::clamp(AvailableThreads() / 4, 2, 8); }

absl::Status QueueIsFull(int limit, const char* unit) {
  return absl::ResourceExhaustedError(
      absl::StrCat("the queue is at its limit of ", limit, " ", unit, "; retry later"));
}

}  // namespace

const char* Version() { return WEFT_VERSION; }

absl::Status Service::Admission::CheckQueue() const {
  const ServiceOptions& options = service_.options_;
  const GeneratorStats stats = generator().stats();
  if (stats.waiting >= options.max_queue)
    return QueueIsFull(options.max_queue, "requests, each choice counting as one");
  if (stats.waiting_tokens >= options.max_queue_tokens) {
    return QueueIsFull(options.max_queue_tokens, "prompt tokens");
  }
  return absl::OkStatus();
}

Service::Service(const ServiceOptions& options, std::string metrics_prefix)
    : options_(options),
      metrics_prefix_(std::move(metrics_prefix)),
      delivery_(PoolThreads()),
      watchdog_(options.slow_reader_timeout),
      adapter_changes_({.threads = 1}, kMostAdapters, kAdapterChangeBytes),
      compiling_({.threads = kCompilingThreads, .niceness = kCompilingNiceness}, options.max_queue,
                 kIntakeBytesPerToken * options.max_queue_tokens),
      intake_({.threads = PoolThreads()}, options.max_queue,
              kIntakeBytesPerToken * options.max_queue_tokens) {}

Service::~Service() {
  intake_.Join();
  compiling_.Join();
  adapter_changes_.Join();
  delivery_.join();
}

void Service::SetReady(std::unique_ptr<Generator> generator) {
  const std::lock_guard lock(mutex_);
  metrics_ = std::make_unique<Metrics>(metrics_prefix_, Version(), generator->info());
  generator_ = std::move(generator);
}

void Service::BeginDrain() {
  const std::lock_guard lock(mutex_);
  draining_ = true;
}

void Service::AbortRequests() {
  compiling_.Interrupt(absl::UnavailableError("the server is shutting down"));
  std::unique_lock lock(mutex_);
  Generator* generator = generator_.get();
  lock.unlock();  // Shutdown waits for a step to end, and probes should not.
  if (generator) generator->Shutdown();
}

absl::Status Service::liveness() const {
  const std::lock_guard lock(mutex_);
  return generator_ ? generator_->health() : absl::OkStatus();
}

absl::Status Service::readiness() const {
  const std::lock_guard lock(mutex_);
  return ReadinessLocked();
}

absl::Status Service::ReadinessLocked() const {
  if (draining_) return absl::UnavailableError("the server is shutting down");
  if (!generator_) return absl::UnavailableError("the model is still loading");
  const absl::Status health = generator_->health();
  return health.ok() ? health : absl::UnavailableError(health.message());
}

absl::StatusOr<std::shared_ptr<const Service::Admission>> Service::Admit() {
  const std::lock_guard lock(mutex_);
  WEFT_RETURN_IF_ERROR(ReadinessLocked());
  return std::shared_ptr<const Admission>(new Admission(*this));
}

Metrics* Service::metrics() const {
  const std::lock_guard lock(mutex_);
  return metrics_.get();
}

std::string Service::ScrapeMetrics() const {
  Metrics* loaded = metrics();
  if (loaded && options_.tracer) loaded->SetDroppedSpans(options_.tracer->dropped());
  return loaded ? loaded->Scrape(generator_->stats(), generator_->adapters()) : "";
}

}  // namespace weft
