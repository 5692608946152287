#include "server/batch/job.h"

#include <xxhash.h>

#include <algorithm>
#include <ctime>
#include <filesystem>
#include <limits>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/field_error.h"
#include "runtime/base/status.h"
#include "server/batch/local_routes.h"
#include "server/batch/prefix_order.h"

namespace weft::batch {
namespace {

constexpr ServiceOptions kServiceOptions = {.max_queue = 1 << 16,
                                            .max_queue_tokens = std::numeric_limits<int>::max(),
                                            .logs_requests = false};
constexpr int64_t kMostOpenBytes = 64 << 20;

// The model's own, unless there are adapters.
std::string FingerprintOf(const Generator& generator) {
  std::string all;
  for (const AdapterInfo& adapter : generator.adapters().List()) {
    absl::StrAppend(&all, adapter.name, ",", adapter.fingerprint, ",");
  }
  if (all.empty()) return generator.info().fingerprint;
  return absl::StrCat(absl::Hex(XXH3_64bits(all.data(), all.size()), absl::kZeroPad16));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Job>> Job::Open(const JobOptions& options) {
  if (std::error_code none; std::filesystem::equivalent(options.input, options.output, none)) {
    return absl::InvalidArgumentError("--input and --output are the same file");
  }
  auto job = std::make_unique<Job>();
  job->options_ = options;
  WEFT_ASSIGN_OR_RETURN(job->requests_, Requests::Open(options.input));
  WEFT_ASSIGN_OR_RETURN(job->pending_, job->requests_.List());
  job->tally_.total = std::ssize(job->pending_);
  WEFT_ASSIGN_OR_RETURN(job->results_, Results::Open(options.output));
  if (!options.overwrite) WEFT_RETURN_IF_ERROR(job->DropWhatIsDone());
  WEFT_RETURN_IF_ERROR(OrderByPrefix(job->requests_, job->pending_));
  std::ranges::reverse(job->pending_);
  return job;
}

void Job::Suit(GeneratorOptions& options) {
  options.has_streams = false;
  options.max_queue = kServiceOptions.max_queue;
  options.max_queue_tokens = kServiceOptions.max_queue_tokens;
  options.stall_seconds = std::numeric_limits<double>::infinity();
}

absl::Status Job::DropWhatIsDone() {
  static constexpr int64_t kDone = 0;  // In place of a line's number.
  // Of the lines that share a custom_id, the first has it, unless a later one is answered already.
  std::map<int64_t, int64_t> answered_instead_of;
  const auto mark = [&](uint64_t id) {
    const auto entry = std::ranges::lower_bound(pending_, id, {}, &Entry::id);
    if (entry == pending_.end() || entry->id != id) {
      return absl::NotFoundError("answers a request that " + options_.input + " does not have");
    }
    const int64_t number = std::exchange(entry->line.number, kDone);
    if (number == kDone) return absl::OkStatus();
    ++tally_.done;
    if (entry->same_custom_id_as > 0) answered_instead_of[entry->same_custom_id_as] = number;
    return absl::OkStatus();
  };
  WEFT_ASSIGN_OR_RETURN(earlier_run_, results_.Scan(mark));
  std::erase_if(pending_, [](const Entry& entry) { return entry.line.number == kDone; });
  for (Entry& entry : pending_) {
    const auto later = answered_instead_of.find(entry.line.number);
    if (later != answered_instead_of.end()) entry.same_custom_id_as = later->second;
  }
  return absl::OkStatus();
}

absl::Status Job::Begin(const Generator& generator) {
  template_time_ = earlier_run_ ? earlier_run_->template_time : std::time(nullptr);
  const batch::Run run = {FingerprintOf(generator), generator.info().context_limit, options_.seed,
                          template_time_};
  if (earlier_run_.value_or(run) == run) return results_.Begin(run);
  const auto describe = [](const batch::Run& one) {
    return absl::StrCat("the fingerprint ", Printable(one.fingerprint), ", a context of ",
                        one.context_limit, " tokens and --seed ", one.seed);
  };
  const bool has_other_cache = earlier_run_->fingerprint == run.fingerprint &&
                               earlier_run_->context_limit != run.context_limit;
  return absl::FailedPreconditionError(absl::StrCat(
      options_.output, " was begun with ", describe(*earlier_run_), ", and this run has ",
      describe(run), "; ",
      has_other_cache ? absl::StrCat("give --kv-cache-tokens ", earlier_run_->context_limit, ", ")
                      : "",
      "choose another --output, or discard it with --overwrite"));
}

absl::Status Job::Run(std::unique_ptr<Generator> generator, const Observer& observe) {
  WEFT_RETURN_IF_ERROR(Begin(*generator));
  // As many wait, ready, as run. So a slot that comes free is taken in the next step.
  const int most_open = 2 * generator->info().max_running;
  LocalRoutes routes(std::move(generator), kServiceOptions);

  struct Open {
    Entry entry;
    Request request;
    bool is_alone;
  };
  std::map<uint64_t, Open> open;
  int64_t open_bytes = 0;
  int window = most_open;
  for (observe(tally_); !pending_.empty() || !open.empty();) {
    if (!pending_.empty() && routes.open() < window && open_bytes < kMostOpenBytes) {
      const Entry entry = pending_.back();
      pending_.pop_back();
      WEFT_ASSIGN_OR_RETURN(Request request, requests_.Read(entry));
      if (request.problem.empty()) {
        routes.Send(entry.id, RequestFor(entry, request));
        open_bytes += entry.line.bytes;
        open.emplace(entry.id, Open{entry, {request.custom_id}, window == 1});
        continue;
      }
      WEFT_RETURN_IF_ERROR(Record(entry, request, nullptr));
    } else {
      const auto [id, reply] = routes.Await();
      const auto [entry, request, is_alone] = std::move(open.extract(id).mapped());
      open_bytes -= entry.line.bytes;
      // Neither of these two says anything about the request, so neither may become its result.
      if (reply.status == 503) return absl::UnavailableError(reply.problem);
      if (reply.status == 429 && !is_alone) {
        pending_.push_back(entry);
        window = std::max(1, routes.open());
        continue;
      }
      window = std::min(window + 1, most_open);
      WEFT_RETURN_IF_ERROR(Record(entry, request, &reply));
    }
    observe(tally_);
  }
  return results_.Finish();
}

HttpRequest Job::RequestFor(const Entry& entry, Request& request) const {
  const std::string name = request.custom_id.value_or("");
  return {.method = "POST",
          .path = request.url,
          .id = NameOf(entry),
          .body = std::move(request.body),
          // Below 2^53, so that it survives a trip through JSON.
          .seed = XXH3_64bits_withSeed(name.data(), name.size(), options_.seed) >> 11,
          .template_time = template_time_};
}

absl::Status Job::Record(const Entry& entry, const Request& request, const HttpReply* reply) {
  if (const absl::Status status = results_.Add(entry, request, reply); !status.ok()) {
    return {status.code(), absl::StrCat(status.message(), "; its ", tally_.done,
                                        " results are safe, and the same command goes on")};
  }
  ++tally_.done;
  tally_.failed += reply == nullptr || reply->status != 200;
  return absl::OkStatus();
}

}  // namespace weft::batch
