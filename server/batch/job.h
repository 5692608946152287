#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/generator/generator.h"
#include "server/batch/requests.h"
#include "server/batch/results.h"

namespace weft::batch {

struct JobOptions {
  std::string input;
  std::string output;
  bool overwrite = false;
  uint64_t seed = 0;
};

// Over the input's requests, those of earlier runs included.
struct Tally {
  int64_t total = 0;
  int64_t done = 0;
  int64_t failed = 0;  // Among those that are done.
};

// Answers the requests of one file that another file has no reply to yet.
class Job {
 public:
  using Observer = std::function<void(const Tally&)>;

  // Reads both files, and changes no result.
  static absl::StatusOr<std::unique_ptr<Job>> Open(const JobOptions& options);

  // Sets up a generator for throughput alone.
  static void Suit(GeneratorOptions& options);

  // Call it once. A request that fails is a result, and no error.
  absl::Status Run(std::unique_ptr<Generator> generator, const Observer& observe);

 private:
  absl::Status DropWhatIsDone();
  absl::Status Begin(const Generator& generator);
  absl::Status Record(const Entry& entry, const Request& request, const HttpReply* reply);
  HttpRequest RequestFor(const Entry& entry, Request& request) const;

  JobOptions options_;
  Requests requests_;
  Results results_;
  std::optional<batch::Run> earlier_run_;
  int64_t template_time_ = 0;
  std::vector<Entry> pending_;  // The next is the last.
  Tally tally_;
};

}  // namespace weft::batch
