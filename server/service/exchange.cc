#include "server/service/exchange.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "boost/asio/post.hpp"
#include "runtime/base/status.h"
#include "server/tracing/tracer.h"

namespace weft {
namespace {

bool NeedsCompiling(const GenerateRequest& request) {
  const auto has_tools = [](const Input& input) {
    const auto* chat = std::get_if<Chat>(&input);
    return chat != nullptr && !chat->tools.empty();
  };
  return request.constraint.kind != Constraint::Kind::kNone ||
         std::ranges::any_of(request.inputs, has_tools);
}

}  // namespace

Exchange::Exchange(Service& service, RequestHeader header, ReplyWriter& writer,
                   std::shared_ptr<ExchangeGroup> group)
    : service_(service),
      writer_(writer),
      group_(std::move(group)),
      strand_(service.delivery().get_executor()),
      record_(std::move(header)) {
  if (service.options().tracer) span_.emplace();
}

void Exchange::Start(const absl::StatusOr<std::string>& tenant, OrderReader read) {
  absl::Status status = Enqueue(tenant, std::move(read));
  if (status.ok()) return;
  admission_.reset();
  Opened(std::move(status));
}

absl::Status Exchange::Enqueue(const absl::StatusOr<std::string>& tenant, OrderReader read) {
  auto admission = service_.Admit();
  metrics_ = service_.metrics();
  WEFT_ASSIGN_OR_RETURN(admission_, std::move(admission));
  WEFT_RETURN_IF_ERROR(tenant.status());
  WEFT_RETURN_IF_ERROR(record_.CheckId());
  WEFT_RETURN_IF_ERROR(admission_->CheckQueue());
  return service_.intake().Post(
      record_.bytes(), [self = shared_from_this(), tenant = *tenant, read = std::move(read)] {
        absl::Status status = self->Read(tenant, read);
        if (!status.ok()) self->Opened(std::move(status));
      });
}

absl::Status Exchange::Read(const std::string& tenant, const OrderReader& read) {
  if (is_cancelled_) return absl::CancelledError();
  WEFT_ASSIGN_OR_RETURN(Order order, read());
  order.request.tenant = tenant;
  if (order.timeout) deadline_ = record_.arrival() + *order.timeout;
  if (!NeedsCompiling(order.request)) {
    Opened(Open(std::move(order)));
    return absl::OkStatus();
  }
  return service_.compiling().Post(
      record_.bytes(),
      [self = shared_from_this(), held = std::make_shared<Order>(std::move(order))] {
        const absl::Status status = self->Open(std::move(*held));
        // A matcher that was stopped seems to refuse the tokens to resume from.
        self->Opened(FairThreads::Stopped().ok() ? status : FairThreads::Stopped());
      },
      [this] { return is_cancelled_ ? absl::CancelledError() : CheckDeadline(); });
}

absl::Status Exchange::CheckDeadline() const {
  if (!deadline_ || Clock::now() < *deadline_) return absl::OkStatus();
  return absl::DeadlineExceededError("the timeout has passed");
}

absl::Status Exchange::Open(Order order) {
  if (is_cancelled_) return absl::CancelledError();
  if (span_) span_->Begin(order.request);
  paths_ = std::move(order.paths);
  if (!order.stream) whole_reply_.emplace();
  const int choices_per_prompt = order.request.n.value_or(1);
  const std::optional<int> max_tokens = order.request.max_tokens;

  // `this` is safe: End destroys the Generation before the writer lets go of the Exchange.
  const Reader reader = {[this] { Wake(); }, group_->unread()};
  Generator& generator = admission_->generator();
  WEFT_ASSIGN_OR_RETURN(generation_, generator.Start(std::move(order.request), reader));
  WEFT_RETURN_IF_ERROR(writer_.Begin(generator, generation_->prompts()));
  record_.Begin(static_cast<int>(generation_->prompts().size()) * choices_per_prompt, max_tokens);
  service_.watchdog().Watch(weak_from_this());
  return absl::OkStatus();
}

void Exchange::Opened(absl::Status status) {
  Post([this, status = std::move(status)] {
    phase_ = Phase::kGenerating;
    if (!status.ok()) End(status);
  });
}

void Exchange::Wake() {
  if (!has_news_.exchange(true)) Post([] {});
}

void Exchange::Written() {
  Post([this] {
    unread_since_.reset();
    EndTurn();
  });
}

void Exchange::Cancel(absl::Status reason) {
  Post([this, reason = std::move(reason)] { cancellation_.Update(reason); });
  is_cancelled_ = true;  // After the reason is on its way.
}

void Exchange::DropIfUnreadFor(std::chrono::duration<double> limit) {
  Post([this, limit] {
    if (!unread_since_ || Clock::now() - *unread_since_ < limit) return;
    unread_since_ = Clock::now();
    const absl::Status reason = absl::AbortedError(
        absl::StrCat("the client has not read for ", limit.count(), " s (--slow-reader-timeout)"));
    cancellation_.Update(reason);
    writer_.Abort(reason);
  });
}

void Exchange::Post(std::function<void()> event) {
  boost::asio::post(strand_, [self = shared_from_this(), event = std::move(event)] {
    event();
    self->Advance();
  });
}

void Exchange::Advance() {
  if (phase_ == Phase::kGenerating) {
    cancellation_.Update(CheckDeadline());
    absl::Status status = cancellation_;
    if (status.ok() && !unread_since_ && has_news_ && TakeTurn()) status = Poll();
    if (!status.ok()) End(status);
  }
  if (unread_since_) return;
  EndTurn();
  if (phase_ != Phase::kEnded) return;
  phase_ = Phase::kFinished;
  const absl::Status status = cancellation_.ok() ? outcome_ : cancellation_;
  if (metrics_) record_.Count(*metrics_, status.code(), summary_);
  if (service_.options().logs_requests) record_.WriteToLog(status.code(), summary_);
  if (span_) service_.options().tracer->Add(span_->End(record_.header(), status.code(), summary_));
  writer_.Finish(status);
}

bool Exchange::TakeTurn() {
  if (turn_ == Turn::kNone) {
    const bool is_free = group_->TakeTurn(
        [self = shared_from_this()] { self->Post([self] { self->turn_ = Turn::kHeld; }); });
    turn_ = is_free ? Turn::kHeld : Turn::kAwaited;
  }
  return turn_ == Turn::kHeld;
}

void Exchange::EndTurn() {
  if (turn_ != Turn::kHeld) return;
  turn_ = Turn::kNone;
  group_->EndTurn();
}

absl::Status Exchange::Poll() {
  has_news_ = false;
  WEFT_ASSIGN_OR_RETURN(std::optional<Chunk> chunk, generation_->Poll());
  if (!chunk) return absl::OkStatus();
  record_.Observe(*metrics_, *chunk);
  if (span_) span_->Observe(*chunk);
  const bool is_last = chunk->usage.has_value();
  if (whole_reply_) {
    WEFT_RETURN_IF_ERROR(whole_reply_->Add(*std::move(chunk)));
    if (!is_last) return absl::OkStatus();
    chunk = whole_reply_->Take();
  }
  unread_since_ = Clock::now();
  writer_.Write(*chunk);
  if (is_last) End(absl::OkStatus());
  return absl::OkStatus();
}

void Exchange::End(const absl::Status& outcome) {
  if (generation_) summary_ = generation_->summary();
  generation_.reset();
  whole_reply_.reset();
  outcome_ = paths_.Rename(outcome);
  phase_ = Phase::kEnded;
}

}  // namespace weft
