#include "server/service/exchange.h"

#include <cstddef>
#include <limits>
#include <utility>

namespace weft {
namespace {

// With 20 alternatives a token, this stays far below the 4 MB that gRPC clients accept by default.
constexpr size_t kTokensPerStreamedChunk = 1024;

}  // namespace

Exchange::Exchange(Service& service, RequestHeader header, ReplyMode mode, ReplyWriter& writer)
    : service_(service),
      mode_(mode),
      writer_(writer),
      record_(std::move(header)),
      backlog_(mode == ReplyMode::kStream ? kTokensPerStreamedChunk
                                          : std::numeric_limits<size_t>::max()) {}

void Exchange::Start(absl::StatusOr<GenerateRequest> request) {
  auto admission = service_.Admit();
  metrics_ = service_.metrics();
  absl::Status status = admission.status();
  status.Update(record_.CheckId());
  status.Update(request.status());
  if (!status.ok()) {
    // Ending writes to the log, which may wait, and the caller is a network thread.
    return service_.delivery().Post([self = shared_from_this(), status] { self->End(status); });
  }
  admission_ = *std::move(admission);
  service_.intake().Post(
      [self = shared_from_this(), request = *std::move(request)] { self->Begin(request); });
}

void Exchange::Written() {
  {
    const std::lock_guard lock(mutex_);
    writing_ = false;
    if (backlog_.empty() && !outcome_) return;
  }
  service_.delivery().Post([self = shared_from_this()] { self->Flush(); });
}

void Exchange::Cancel(absl::Status reason) {
  {
    const std::lock_guard lock(mutex_);
    cancellation_.Update(std::move(reason));
  }
  Wake();
}

void Exchange::Begin(const GenerateRequest& request) {
  // `this` is safe: End destroys the Generation before the writer lets go of the Exchange.
  auto generation = admission_->generator().Start(request, [this] { Wake(); });
  if (!generation.ok()) return End(generation.status());
  generation_ = *std::move(generation);
  record_.Begin(request.n.value_or(1));
  Advance();
}

void Exchange::Wake() {
  {
    const std::lock_guard lock(mutex_);
    woken_ = true;
    if (std::exchange(polling_, true)) return;
  }
  PostAdvance();
}

void Exchange::PostAdvance() {
  service_.delivery().Post([self = shared_from_this()] { self->Advance(); });
}

void Exchange::Advance() {
  std::unique_lock lock(mutex_);
  woken_ = false;
  const absl::Status cancellation = cancellation_;
  lock.unlock();
  if (!cancellation.ok()) return End(cancellation);

  absl::StatusOr<std::optional<Chunk>> news = generation_->Poll();
  if (!news.ok()) return End(news.status());
  if (std::optional<Chunk>& chunk = *news) {
    record_.Observe(*metrics_, *chunk);
    const bool is_last = chunk->usage.has_value();
    lock.lock();
    backlog_.Push(*std::move(chunk));
    lock.unlock();
    if (is_last) return End(absl::OkStatus());
    if (mode_ == ReplyMode::kStream) Flush();
  }

  lock.lock();
  polling_ = woken_;
  if (polling_) PostAdvance();
}

void Exchange::End(absl::Status status) {
  if (generation_) summary_ = generation_->summary();
  generation_.reset();
  {
    const std::lock_guard lock(mutex_);
    if (mode_ == ReplyMode::kWhole && !status.ok()) backlog_.Clear();
    outcome_ = std::move(status);
  }
  Flush();
}

void Exchange::Flush() {
  std::unique_lock lock(mutex_);
  if (!cancellation_.ok()) backlog_.Clear();
  if (writing_ || (backlog_.empty() && !outcome_)) return;
  writing_ = true;
  if (!backlog_.empty()) {
    const Chunk chunk = backlog_.Pop();
    lock.unlock();
    return writer_.Write(chunk);
  }
  const absl::Status status = cancellation_.ok() ? *outcome_ : cancellation_;
  lock.unlock();
  record_.End(metrics_, status.code(), summary_);
  writer_.Finish(status);
}

}  // namespace weft
