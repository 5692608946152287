#include "server/service/request_record.h"

#include <algorithm>
#include <random>
#include <utility>

#include "absl/strings/str_format.h"
#include "runtime/base/field_error.h"
#include "server/log/log.h"
#include "server/tracing/span.h"

namespace weft {
namespace {

double Milliseconds(std::chrono::duration<double, std::milli> time) { return time.count(); }

}  // namespace

std::string MakeRequestId() {
  thread_local std::mt19937_64 random = [] {
    std::random_device device;
    std::seed_seq seeds = {device(), device(), device(), device()};
    return std::mt19937_64(seeds);
  }();
  return absl::StrFormat("%016x%016x", random(), random());
}

RequestRecord::RequestRecord(RequestHeader header) : header_(std::move(header)) {
  if (header_.id.empty()) header_.id = MakeRequestId();
}

absl::Status RequestRecord::CheckId() const {
  if (id().size() <= kMaxRequestIdBytes) return absl::OkStatus();
  return InvalidField("request_id", absl::StrFormat("has %d bytes; the limit is %d", id().size(),
                                                    kMaxRequestIdBytes));
}

void RequestRecord::Begin(int choices, std::optional<int> max_tokens) {
  unfinished_choices_ = choices;
  choices_.resize(choices);
  max_tokens_ = max_tokens;
}

void RequestRecord::Observe(Metrics& metrics, const Chunk& chunk) {
  const Clock::time_point now = Clock::now();
  for (const ChoiceDelta& choice : chunk.choices) {
    if (choice.finish_reason != FinishReason::kNotFinished) {
      metrics.CountFinishedChoices(choice.finish_reason, 1);
      --unfinished_choices_;
    }
    if (choice.token_ids.empty()) continue;
    if (!std::exchange(has_output_, true)) metrics.ObserveFirstToken(now - header_.arrival);
    ChoiceProgress& progress = choices_[choice.index];
    progress.tokens += choice.token_ids.size();
    if (const auto before = std::exchange(progress.last_output, now)) {
      metrics.ObserveTokenGap(now - *before);
    }
  }
}

void RequestRecord::Count(Metrics& metrics, absl::StatusCode code,
                          const RequestSummary& summary) const {
  metrics.CountRequest(header_.protocol, code);
  if (choices_.empty()) return metrics.CountRefusal(code);
  metrics.CountFinishedChoices(FinishReason::kNotFinished, unfinished_choices_);
  if (code != absl::StatusCode::kOk) return;
  const RequestShape shape = {
      .choices = static_cast<int>(choices_.size()),
      .max_tokens = max_tokens_,
      .longest_choice = std::ranges::max(choices_, {}, &ChoiceProgress::tokens).tokens};
  metrics.ObserveSuccess(summary, shape, age());
}

void RequestRecord::WriteToLog(absl::StatusCode code, const RequestSummary& summary) const {
  Fields fields = {{"id", id().substr(0, kMaxRequestIdBytes)},
                   {"protocol", std::string(header_.protocol)},
                   {"method", std::string(header_.method)},
                   {"status", absl::StatusCodeToString(code)},
                   {"prompt_tokens", summary.usage.prompt_tokens},
                   {"cached_tokens", summary.usage.cached_tokens},
                   {"completion_tokens", summary.usage.completion_tokens},
                   {"queue_ms", Milliseconds(summary.queue)},
                   {"prefill_ms", Milliseconds(summary.prefill)},
                   {"decode_ms", Milliseconds(summary.decode)},
                   {"total_ms", Milliseconds(age())}};
  if (TraceParent::Parse(header_.traceparent)) {
    fields.push_back({"traceparent", header_.traceparent.substr(0, TraceParent::kHeaderBytes)});
  }
  Log(LogLevel::kInfo, "request", fields);
}

}  // namespace weft
