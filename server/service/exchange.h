// One generation request, from its arrival to its last byte, for any wire protocol.
//
//   intake thread     Begin: validate, tokenize, queue
//   engine thread     Wake: post an Advance, unless one is on its way
//   delivery thread   Advance: poll the Generation into the backlog
//   any of ours       Flush: write the backlog's first chunk, unless a write is in flight
//
// Polling never waits for the client, so a stop string frees its pages however slowly that reads.
#pragma once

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

// A protocol's side of an Exchange. It is called on any thread, with no lock held, and must not
// wait. It stays alive, and keeps the Exchange alive, at least until Finish.
class ReplyWriter {
 public:
  virtual ~ReplyWriter() = default;

  // Nothing else is called until Exchange::Written has been.
  virtual void Write(const Chunk& chunk) = 0;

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

  // Takes the request, or the reason why the protocol could not read it. Call it once, first.
  void Start(absl::StatusOr<GenerateRequest> request);

  // The last Write has ended, well or not.
  void Written();

  // The client has gone. Drops the work and what is unsent.
  void Cancel(absl::Status reason);

 private:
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

  // These belong to whoever set `polling_`, and after End to whoever calls Finish.
  Metrics* metrics_ = nullptr;
  RequestRecord record_;
  RequestSummary summary_;
  std::unique_ptr<Generation> generation_;

  // Never held across a call to the Generation, since the engine may hold its own lock in Wake.
  std::mutex mutex_;
  bool polling_ = true;  // Begin or Advance is running or posted. Stays set after End.
  bool woken_ = false;
  bool writing_ = false;  // Stays set after Finish.
  absl::Status cancellation_;
  std::optional<absl::Status> outcome_;
  Backlog backlog_;
};

}  // namespace weft
