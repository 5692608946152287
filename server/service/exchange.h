// One generation request, with one prompt or a list of them, from its arrival to its last byte, for
// any wire protocol.
//
// An intake thread reads the request, validates it, tokenizes it and queues it. Everything after
// that runs on the exchange's strand of the delivery threads, one event at a time.
//
// A stream is polled only when the client has read the chunk before. Until then its tokens wait in
// the engine's outbox. When that is full the engine pauses the request, which gives up its slots
// and pages.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "boost/asio/strand.hpp"
#include "boost/asio/thread_pool.hpp"
#include "runtime/generator/generator.h"
#include "server/service/exchange_group.h"
#include "server/service/order.h"
#include "server/service/request_record.h"
#include "server/service/service.h"
#include "server/service/span_builder.h"
#include "server/service/whole_reply.h"

namespace weft {

// A protocol's side of an Exchange. It is called on any thread, one call at a time, and must not
// wait. It stays alive, and keeps the Exchange alive, at least until Finish.
class ReplyWriter {
 public:
  virtual ~ReplyWriter() = default;

  // Comes before the first Write, on an intake thread. `prompts` last until the last Write has
  // returned. An error refuses the request.
  virtual absl::Status Begin(const Generator& /*generator*/,
                             std::span<const TokenIds> /*prompts*/) {
    return absl::OkStatus();
  }

  // Nothing but Abort is called until Exchange::Written has been.
  virtual void Write(const Chunk& chunk) = 0;

  // Breaks the call off, and so ends a Write that the client is not reading.
  virtual void Abort(const absl::Status& reason) = 0;

  // Always comes, once, as the last call.
  virtual void Finish(const absl::Status& status) = 0;
};

// Thread-safe.
class Exchange : public std::enable_shared_from_this<Exchange> {
 public:
  using OrderReader = std::function<absl::StatusOr<Order>()>;

  Exchange(Service& service, RequestHeader header, ReplyWriter& writer,
           std::shared_ptr<ExchangeGroup> group = std::make_shared<ExchangeGroup>());

  const std::string& id() const { return record_.id(); }

  // Call it once. `tenant` is what the client's key came to. If the request is admitted, `read`
  // runs on an intake thread, and ends before the writer's Finish.
  void Start(const absl::StatusOr<std::string>& tenant, OrderReader read);

  // The last Write has ended, well or not.
  void Written();

  // The client has gone. Drops the work and what is unsent.
  void Cancel(absl::Status reason);

  // Cancels with ABORTED if the Write in flight has taken this long. Also checks the timeout.
  void DropIfUnreadFor(std::chrono::duration<double> limit);

 private:
  using Clock = std::chrono::steady_clock;
  enum class Phase { kOpening, kGenerating, kEnded, kFinished };
  enum class Turn { kNone, kAwaited, kHeld };

  absl::Status Enqueue(const absl::StatusOr<std::string>& tenant, OrderReader read);
  // If this succeeds, Opened has been or will be called.
  absl::Status Read(const std::string& tenant, const OrderReader& read);
  absl::Status Open(Order order);
  absl::Status CheckDeadline() const;
  void Opened(absl::Status status);
  void Wake();

  // Runs `event` on the strand, and then Advance.
  void Post(std::function<void()> event);

  // These run on the strand.
  void Advance();  // Does whatever can be done now.
  bool TakeTurn();
  void EndTurn();
  absl::Status Poll();
  void End(const absl::Status& outcome);

  Service& service_;
  ReplyWriter& writer_;
  const std::shared_ptr<ExchangeGroup> group_;
  const boost::asio::strand<boost::asio::thread_pool::executor_type> strand_;
  std::atomic<bool> has_news_ = false;
  std::atomic<bool> is_cancelled_ = false;  // Lets Open give up its work.

  // These belong to Enqueue and Open, and after kOpening to the strand.
  std::shared_ptr<const Service::Admission> admission_;
  Metrics* metrics_ = nullptr;  // Null for a request that came while the model was loading.
  RequestRecord record_;
  std::optional<SpanBuilder> span_;  // Set if the service has a tracer.
  FieldPaths paths_;
  std::optional<Clock::time_point> deadline_;
  std::optional<WholeReply> whole_reply_;  // Unset for a stream.
  std::unique_ptr<Generation> generation_;

  // The strand's own.
  Phase phase_ = Phase::kOpening;
  Turn turn_ = Turn::kNone;
  std::optional<Clock::time_point> unread_since_;  // Set while a Write is in flight.
  absl::Status cancellation_;
  absl::Status outcome_;
  RequestSummary summary_;
};

}  // namespace weft
