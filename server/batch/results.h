// The output of a batch. It is also all that a stopped run leaves for the next one: each line says
// which request it answers, and which run began the file.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/batch/line_file.h"
#include "server/batch/requests.h"
#include "server/http/call.h"
#include "server/json/writer.h"

namespace weft::batch {

// What decides a reply, beside its request.
struct Run {
  std::string fingerprint;
  int context_limit = 0;  // A small cache lowers it, which the fingerprint does not show.
  uint64_t seed = 0;
  int64_t template_time = 0;

  bool operator==(const Run&) const = default;
};

// Such as "batch_req_00f3a1c2d4e5b607".
std::string NameOf(const Entry& entry);

class Results {
 public:
  // Creates the file if there is none, locks it, and changes nothing in it.
  static absl::StatusOr<Results> Open(const std::string& path);

  // Calls `found` for each result in the file that is no error, and gives the run that wrote them,
  // if there are any. An error from `found` says what is wrong with that result.
  using Found = std::function<absl::Status(uint64_t id)>;
  absl::StatusOr<std::optional<Run>> Scan(const Found& found);

  // Keeps only the results that Scan has found, so without a Scan it keeps nothing.
  absl::Status Begin(const Run& run);

  // A request that has a problem has no reply.
  absl::Status Add(const Entry& entry, const Request& request, const HttpReply* reply);
  absl::Status Finish() { return file_->Sync(); }

 private:
  std::unique_ptr<LineFile> file_;
  std::unique_ptr<LineFile> replaced_;  // Its lock keeps out a run that has opened it already.
  std::vector<Line> errors_;
  int64_t whole_bytes_ = 0;
  bool lacks_line_break_ = false;
  Json run_;
  std::chrono::steady_clock::time_point next_sync_;
};

}  // namespace weft::batch
