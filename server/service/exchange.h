// One generation request, from its arrival to its last byte, for any wire protocol.
//
//   intake thread     Begin: validate, tokenize, queue
//   engine thread     Wake: post an Advance, unless one is on its way
//   delivery thread   Advance: poll the Generation into the backlog
//   any of ours       Flush: write the backlog, unless a write is in flight
//
// Polling runs ahead of the client until the backlog is full. Then it stops, and the engine soon
// pauses the request, which gives up its slot and pages.
#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/generator/generator.h"
#include "server/service/backlog.h"
#include "server/service/request_record.h"
#include "server/service/service.h"

namespace weft {

// Tokens and alternatives, some 150 MB of them. Most replies end early, so they are counted as they
// come.
inline constexpr size_t kMostWholeReplyEntries = 1 << 19;

// A protocol's side of an Exchange. It is called on any thread, with no lock held, and must not
// wait. It stays alive, and keeps the Exchange alive, at least until Finish.
class ReplyWriter {
 public:
  virtual ~ReplyWriter() = default;

  // Nothing but Abort is called until Exchange::Written has been.
  virtual void Write(const Chunk& chunk) = 0;

  // Breaks the call off, and so ends a Write that the client is not reading.
  virtual void Abort(const absl::Status& reason) = 0;

  // Always comes, once, as the last call.
  virtual void Finish(const absl::Status& status) = 0;
};

enum class ReplyMode {
  kStream,
  kWhole,  // One Write, and none if the request fails.
};

// Thread-safe.
class Exchange : public std::enable_shared_from_this<Exchange> {
 public:
  Exchange(Service& service, RequestHeader header, ReplyMode mode, ReplyWriter& writer);

  const std::string& id() const { return record_.id(); }

  // Known from the first Write on.
  int prompt_tokens() const { return prompt_tokens_; }

  // For a protocol that has no deadline of its own. Call it before Start.
  void SetTimeout(std::chrono::microseconds timeout) { deadline_ = Clock::now() + timeout; }

  // Takes the request, or the reason why the protocol could not read it. Call it once.
  void Start(absl::StatusOr<GenerateRequest> request);

  // The last Write has ended, well or not.
  void Written();

  // The client has gone. Drops the work and what is unsent.
  void Cancel(absl::Status reason);

  void CancelIfLate();

  // Cancels with ABORTED if the Write in flight has taken this long.
  void DropIfUnreadFor(std::chrono::duration<double> timeout);

 private:
  using Clock = std::chrono::steady_clock;

  absl::Status Enqueue(absl::StatusOr<GenerateRequest> request);
  void Begin(const GenerateRequest& request);
  void Wake();
  void PostAdvance();
  void Advance();
  void End(absl::Status status);
  void Flush();

  Service& service_;
  const ReplyMode mode_;
  ReplyWriter& writer_;
  std::shared_ptr<const Service::Admission> admission_;
  std::optional<Clock::time_point> deadline_;
  int prompt_tokens_ = 0;

  // These belong to whoever set `polling_`, and after End to whoever calls Finish.
  Metrics* metrics_ = nullptr;
  RequestRecord record_;
  RequestSummary summary_;
  std::unique_ptr<Generation> generation_;

  // Never held across a call to the Generation, since the engine may hold its own lock in Wake.
  std::mutex mutex_;
  bool polling_ = true;    // Begin or Advance is running or posted. Stays set after End.
  bool woken_ = false;     // Stays set while the backlog is full.
  bool writing_ = false;   // Stays set after Finish.
  bool aborting_ = false;  // Holds Finish back, so that the writer lives.
  std::optional<Clock::time_point> unread_since_;  // Set while a Write is in flight.
  absl::Status cancellation_;
  std::optional<absl::Status> outcome_;
  Backlog backlog_;
};

}  // namespace weft
