#include "server/service/exchange.h"

#include <cstddef>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"

namespace weft {
namespace {

// One poll may add about as many again. With 20 alternatives a token, that is still well below the
// 4 MB that gRPC clients accept by default.
constexpr size_t kStreamBacklogTokens = 1024;

}  // namespace

Exchange::Exchange(Service& service, RequestHeader header, ReplyMode mode, ReplyWriter& writer)
    : service_(service),
      mode_(mode),
      writer_(writer),
      record_(std::move(header)),
      backlog_(mode == ReplyMode::kStream ? kStreamBacklogTokens
                                          : std::numeric_limits<size_t>::max()) {}

void Exchange::Start(absl::StatusOr<GenerateRequest> request) {
  const absl::Status status = Enqueue(std::move(request));
  if (status.ok()) return;
  admission_.reset();
  // Ending writes to the log, which may wait, and the caller is a network thread.
  service_.delivery().Post([self = shared_from_this(), status] { self->End(status); });
}

absl::Status Exchange::Enqueue(absl::StatusOr<GenerateRequest> request) {
  auto admission = service_.Admit();
  metrics_ = service_.metrics();
  WEFT_ASSIGN_OR_RETURN(admission_, std::move(admission));
  WEFT_RETURN_IF_ERROR(request.status());
  WEFT_RETURN_IF_ERROR(record_.CheckId());
  WEFT_RETURN_IF_ERROR(admission_->CheckQueue());
  return service_.intake().Post(
      record_.bytes(),
      [self = shared_from_this(), request = *std::move(request)] { self->Begin(request); });
}

void Exchange::Written() {
  {
    const std::lock_guard lock(mutex_);
    writing_ = false;
    unread_since_.reset();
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

void Exchange::CancelIfLate() {
  if (!deadline_ || Clock::now() < *deadline_) return;
  Cancel(absl::DeadlineExceededError("the timeout has passed"));
}

void Exchange::DropIfUnreadFor(std::chrono::duration<double> timeout) {
  std::unique_lock lock(mutex_);
  if (!unread_since_ || Clock::now() - *unread_since_ < timeout) return;
  unread_since_.reset();
  aborting_ = true;
  lock.unlock();

  const absl::Status reason = absl::AbortedError(
      absl::StrCat("the client has not read for ", timeout.count(), " s (--slow-reader-timeout)"));
  Cancel(reason);
  writer_.Abort(reason);

  lock.lock();
  aborting_ = false;
  service_.delivery().Post([self = shared_from_this()] { self->Flush(); });
}

void Exchange::Begin(const GenerateRequest& request) {
  std::unique_lock lock(mutex_);
  const absl::Status cancellation = cancellation_;
  lock.unlock();
  if (!cancellation.ok()) return End(cancellation);

  // `this` is safe: End destroys the Generation before the writer lets go of the Exchange.
  auto generation = admission_->generator().Start(request, [this] { Wake(); });
  if (!generation.ok()) return End(generation.status());
  generation_ = *std::move(generation);
  record_.Begin(request);
  prompt_tokens_ = generation_->summary().usage.prompt_tokens;
  if (mode_ == ReplyMode::kStream || deadline_) service_.watchdog().Watch(weak_from_this());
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
  CancelIfLate();
  std::unique_lock lock(mutex_);
  if (cancellation_.ok() && backlog_.full()) {
    polling_ = false;  // Until Flush has made room.
    return;
  }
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
    const bool too_large =
        mode_ == ReplyMode::kWhole && backlog_.entries() > kMostWholeReplyEntries;
    lock.unlock();
    if (too_large) {
      return End(absl::InvalidArgumentError(absl::StrCat(
          "the reply has passed ", kMostWholeReplyEntries,
          " tokens and alternatives; stream it, or lower n, max_tokens or top_logprobs")));
    }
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
  if (writing_ || aborting_ || (backlog_.empty() && !outcome_)) return;
  writing_ = true;
  if (!backlog_.empty()) {
    const Chunk chunk = backlog_.Pop();
    unread_since_ = Clock::now();
    if (woken_ && !std::exchange(polling_, true)) PostAdvance();
    lock.unlock();
    return writer_.Write(chunk);
  }
  const absl::Status status = cancellation_.ok() ? *outcome_ : cancellation_;
  lock.unlock();
  record_.End(metrics_, status.code(), summary_);
  writer_.Finish(status);
}

}  // namespace weft
