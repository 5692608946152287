#include "server/metrics/metrics.h"

#include <algorithm>
#include <array>
#include <functional>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "kernels/batch.h"
#include "server/log/log.h"
#include "server/metrics/process.h"
#include "server/metrics/registry.h"

namespace weft {
namespace {

using absl::StatusCode;
using prometheus::Counter;
using prometheus::Family;
using prometheus::Gauge;
using prometheus::Histogram;
using Buckets = MetricRegistry::Buckets;

// The buckets are vLLM's, so that quantiles from the two servers compare.
Buckets FirstTokenBuckets() {
  return {0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75,
          1,     2.5,   5,    7.5,  10,   20,   40,   80,  160,  640, 2560};
}
Buckets TokenGapBuckets() {
  return {0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5,
          0.75, 1,     2.5,  5,     7.5, 10,   20,  40,  80};
}
Buckets RequestTimeBuckets() {
  return {0.3, 0.5, 0.8, 1,  1.5, 2,   2.5, 5,   10,   15,  20,
          30,  40,  50,  60, 120, 240, 480, 960, 1920, 7680};
}
Buckets TokenCountBuckets() {
  Buckets buckets;
  for (int decade = 1; decade <= 100'000; decade *= 10) {
    for (const int step : {1, 2, 5}) buckets.push_back(step * decade);
  }
  return buckets;
}

// These series start at zero, since rate() cannot see the event that makes one appear.
constexpr const char* kProtocols[] = {"grpc", "kserve", "openai", "anthropic"};
constexpr StatusCode kUsualEndings[] = {StatusCode::kOk, StatusCode::kCancelled,
                                        StatusCode::kDeadlineExceeded, StatusCode::kAborted,
                                        StatusCode::kInternal};
constexpr std::pair<StatusCode, const char*> kRefusals[] = {
    {StatusCode::kResourceExhausted, "queue_full"},
    {StatusCode::kUnavailable, "not_ready"},
    {StatusCode::kUnauthenticated, "unauthenticated"},
    {StatusCode::kInvalidArgument, "invalid"},
    {StatusCode::kNotFound, "unknown_model"},
    {StatusCode::kFailedPrecondition, "failed_precondition"},
};

// For a total that is kept elsewhere. Snapshots may arrive out of order.
void RaiseTo(Counter& counter, double total) {
  if (total > counter.Value()) counter.Increment(total - counter.Value());
}

// The same for a histogram.
template <typename Tally>
class TallyMirror {
 public:
  TallyMirror(MetricRegistry& registry, const char* name, const char* help)
      : histogram_(registry.AddHistogram(name, help,
                                         Buckets(Tally::kBounds.begin(), Tally::kBounds.end()))) {}

  void RaiseTo(const Tally& tally) {
    if (tally.sum <= shown_.sum) return;
    std::vector<double> news(tally.counts.size());
    std::ranges::transform(tally.counts, shown_.counts, news.begin(), std::minus());
    histogram_.ObserveMultiple(news, tally.sum - shown_.sum);
    shown_ = tally;
  }

 private:
  Histogram& histogram_;
  Tally shown_;
};

void AddConstants(MetricRegistry& registry, const std::string& version, const ModelInfo& model) {
  registry.Gauges("build_info", "What is running.")
      .Add({{"version", version}, {"device", model.device}, {"fingerprint", model.fingerprint}})
      .Set(1);
  registry.Gauges("cache_config_info", "The shape of the KV cache.")
      .Add({{"block_size", std::to_string(kPageTokens)},
            {"num_gpu_blocks", std::to_string(model.pages)},
            {"page_bytes", std::to_string(model.page_bytes)},
            {"page_tables", std::to_string(model.cache_layout.tables.size())},
            {"state_pages", std::to_string(model.cache_layout.state_pages)}})
      .Set(1);
  registry.AddGauge("max_batch_tokens", "Most tokens in one step.").Set(model.max_batch_tokens);
  registry.AddGauge("max_running", "Most choices computed at once.").Set(model.max_running);

  Family<Gauge>& held = registry.Gauges("device_memory_bytes", "Memory reserved, by use.");
  held.Add({{"use", "weights"}}).Set(model.weight_bytes);
  held.Add({{"use", "kv_cache"}}).Set(model.kv_cache_bytes);
  registry.AddGauge("device_memory_capacity_bytes", "All of the device's memory.")
      .Set(model.device_bytes);
  registry.AddGauge("device_memory_free_bytes", "What was left once the model had loaded.")
      .Set(model.free_device_bytes);
}

}  // namespace

absl::StatusOr<std::string> ParseMetricsPrefix(const std::string& text) {
  const auto allowed = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == ':'; };
  if (!text.empty() && absl::ascii_isalpha(text[0]) && std::ranges::all_of(text, allowed)) {
    return text;
  }
  return absl::InvalidArgumentError("a letter, and then only letters, digits, _ and :");
}

struct Metrics::Series {
  Series(const std::string& prefix, const std::string& model_name) : registry(prefix, model_name) {}

  MetricRegistry registry;
  std::mutex scrape_mutex;

  // One series, whose labels change.
  Family<Gauge>& adapters = registry.Gauges("lora_requests_info", "The adapters that are loaded.");
  Gauge* shown_adapters = nullptr;
  Gauge& adapter_bytes = registry.AddGauge("lora_memory_bytes", "What those adapters take.");

  void Show(const AdapterSet& set) {
    std::string names;
    size_t bytes = 0;
    for (const AdapterInfo& adapter : set.List()) {
      names += (names.empty() ? "" : ",") + adapter.name;
      bytes += adapter.bytes;
    }
    if (shown_adapters != nullptr) adapters.Remove(shown_adapters);
    shown_adapters = &adapters.Add({{"max_lora", std::to_string(set.capacity())},
                                    {"running_lora_adapters", names},
                                    {"waiting_lora_adapters", ""}});
    shown_adapters->SetToCurrentTime();
    adapter_bytes.Set(bytes);
  }

  Gauge& running = registry.AddGauge("num_requests_running", "Choices being computed.");
  Gauge& waiting = registry.AddGauge("num_requests_waiting", "Choices queued or preempted.");
  Family<Gauge>& waiting_by_reason =
      registry.Gauges("num_requests_waiting_by_reason", "Choices waiting, by what they wait for.");
  Gauge& waiting_for_capacity = waiting_by_reason.Add({{"reason", "capacity"}});
  Gauge& paused = registry.AddGauge("num_requests_paused", "Choices waiting for a reader.");
  Gauge& waiting_tokens =
      registry.AddGauge("num_tokens_waiting", "Prompt tokens of the choices queued.");
  Gauge& cache_usage =
      registry.AddGauge("kv_cache_usage_perc", "Share of the KV cache in use, 0 to 1.");
  Gauge& snapshots = registry.AddGauge("state_snapshots", "Recurrent states kept for reuse.");
  Gauge& resident_bytes = registry.AddGauge("process_resident_memory_bytes", "Memory in RAM.");
  Counter& cpu_seconds = registry.AddCounter("process_cpu_seconds_total", "CPU time used.");
  Counter& dropped_log_lines =
      registry.AddCounter("log_lines_dropped_total", "Log lines that could not be written.");
  Counter& dropped_spans =
      registry.AddCounter("spans_dropped_total", "Spans that did not reach the collector.");
  Family<Gauge>& reload_failed =
      registry.Gauges("reload_failed", "1 while the TLS files or the key file are wrong.");
  Gauge& tls_reload_failed = reload_failed.Add({{"what", "tls"}});
  Gauge& keys_reload_failed = reload_failed.Add({{"what", "api_keys"}});
  Counter& prompt_tokens =
      registry.AddCounter("prompt_tokens_total", "Prompt tokens, once a request.");
  Counter& cached_tokens =
      registry.AddCounter("prompt_tokens_cached_total", "Prompt tokens not computed.");
  Counter& cache_queries =
      registry.AddCounter("prefix_cache_queries_total", "Tokens sought in the cache.");
  Counter& cache_hits =
      registry.AddCounter("prefix_cache_hits_total", "Tokens found in the cache.");
  Counter& computed_tokens =
      registry.AddCounter("computed_tokens_total", "Tokens put through the model.");
  Counter& generated_tokens = registry.AddCounter("generation_tokens_total", "Tokens generated.");
  Counter& preemptions =
      registry.AddCounter("num_preemptions_total", "Times a choice gave up its pages.");
  Counter& non_finite_rows =
      registry.AddCounter("non_finite_logits_total", "Rows of logits that held NaN or infinity.");
  Counter& draft_tokens =
      registry.AddCounter("spec_decode_num_draft_tokens_total", "Tokens guessed ahead.");
  Counter& accepted_draft_tokens =
      registry.AddCounter("spec_decode_num_accepted_tokens_total", "Guesses that were right.");
  Family<Counter>& requests =
      registry.Counters("requests_total", "Generation requests ended, by protocol and status.");
  Family<Counter>& refusals =
      registry.Counters("requests_refused_total", "Generation requests not taken, by reason.");
  Family<Counter>& choices =
      registry.Counters("request_success_total", "Choices ended, by finish reason.");
  // In the order of FinishReason.
  std::array<Counter*, 3> choices_by_reason = {&choices.Add({{"finished_reason", "abort"}}),
                                               &choices.Add({{"finished_reason", "stop"}}),
                                               &choices.Add({{"finished_reason", "length"}})};

  TallyMirror<decltype(StepTallies::seconds)> step_time{registry, "step_time_seconds",
                                                        "The time that a step takes."};
  TallyMirror<decltype(StepTallies::tokens)> step_tokens{registry, "iteration_tokens",
                                                         "Tokens in a step's batch."};
  Histogram& first_token = registry.AddHistogram(
      "time_to_first_token_seconds", "From arrival to the first token.", FirstTokenBuckets());
  Histogram& token_gap = registry.AddHistogram(
      "inter_token_latency_seconds", "From one output of a choice to its next.", TokenGapBuckets());
  Histogram& time_per_token =
      registry.AddHistogram("request_time_per_output_token_seconds",
                            "A request's mean time between tokens.", TokenGapBuckets());
  Histogram& total_time = registry.AddHistogram("e2e_request_latency_seconds",
                                                "From arrival to the end.", RequestTimeBuckets());
  Histogram& queue_time = registry.AddHistogram(
      "request_queue_time_seconds", "From arrival to the first step.", RequestTimeBuckets());
  Histogram& prefill_time =
      registry.AddHistogram("request_prefill_time_seconds",
                            "From the first step to the first token.", RequestTimeBuckets());
  Histogram& decode_time = registry.AddHistogram(
      "request_decode_time_seconds", "From the first token to the last.", RequestTimeBuckets());
  Histogram& inference_time = registry.AddHistogram("request_inference_time_seconds",
                                                    "Prefill and decode.", RequestTimeBuckets());
  Histogram& prompt_length =
      registry.AddHistogram("request_prompt_tokens", "Tokens in a prompt.", TokenCountBuckets());
  Histogram& reply_length = registry.AddHistogram(
      "request_generation_tokens", "Tokens generated for a request.", TokenCountBuckets());
  Histogram& choice_count =
      registry.AddHistogram("request_params_n", "Choices in a request.", {1, 2, 5, 10, 20});
  Histogram& longest_choice =
      registry.AddHistogram("request_max_num_generation_tokens",
                            "Tokens in a request's longest choice.", TokenCountBuckets());
  Histogram& max_tokens = registry.AddHistogram(
      "request_params_max_tokens", "A request's max_tokens, if it has one.", TokenCountBuckets());
};

Metrics::Metrics(const std::string& prefix, const std::string& version, const ModelInfo& model)
    : series_(std::make_unique<Series>(prefix, model.name)) {
  AddConstants(series_->registry, version, model);
  series_->waiting_by_reason.Add({{"reason", "deferred"}});
  for (const char* protocol : kProtocols) {
    const auto add = [&](StatusCode code) {
      series_->requests.Add({{"protocol", protocol}, {"status", absl::StatusCodeToString(code)}});
    };
    for (const StatusCode code : kUsualEndings) add(code);
    for (const auto& [code, reason] : kRefusals) add(code);
  }
  for (const auto& [code, reason] : kRefusals) series_->refusals.Add({{"reason", reason}});
}

Metrics::~Metrics() = default;

void Metrics::ObserveFirstToken(Seconds since_arrival) {
  series_->first_token.Observe(since_arrival.count());
}

void Metrics::ObserveTokenGap(Seconds gap) { series_->token_gap.Observe(gap.count()); }

void Metrics::CountFinishedChoices(FinishReason reason, int choices) {
  series_->choices_by_reason[static_cast<int>(reason)]->Increment(choices);
}

void Metrics::CountRequest(std::string_view protocol, StatusCode code) {
  series_->requests
      .Add({{"protocol", std::string(protocol)}, {"status", absl::StatusCodeToString(code)}})
      .Increment();
}

// A client that gave up first was not refused.
void Metrics::CountRefusal(StatusCode code) {
  for (const auto& [refusal, reason] : kRefusals) {
    if (refusal == code) series_->refusals.Add({{"reason", reason}}).Increment();
  }
}

void Metrics::ObserveSuccess(const RequestSummary& summary, const RequestShape& shape,
                             Seconds total) {
  series_->total_time.Observe(total.count());
  series_->queue_time.Observe(summary.queue.count());
  series_->prefill_time.Observe(summary.prefill.count());
  series_->decode_time.Observe(summary.decode.count());
  series_->inference_time.Observe((summary.prefill + summary.decode).count());
  series_->prompt_length.Observe(summary.usage.prompt_tokens);
  series_->reply_length.Observe(summary.usage.completion_tokens);
  series_->choice_count.Observe(shape.choices);
  series_->longest_choice.Observe(shape.longest_choice);
  if (shape.max_tokens) series_->max_tokens.Observe(*shape.max_tokens);
  const double gaps = static_cast<double>(summary.usage.completion_tokens) / shape.choices - 1;
  if (gaps > 0) series_->time_per_token.Observe(summary.decode.count() / gaps);
}

void Metrics::SetReloadFailures(bool tls, bool api_keys) {
  series_->tls_reload_failed.Set(tls);
  series_->keys_reload_failed.Set(api_keys);
}

void Metrics::SetDroppedSpans(int64_t total) {
  const std::lock_guard lock(series_->scrape_mutex);
  RaiseTo(series_->dropped_spans, total);
}

std::string Metrics::Scrape(const GeneratorStats& stats, const AdapterSet& adapters) {
  const ProcessUsage process = MeasureProcess();
  const std::lock_guard lock(series_->scrape_mutex);
  series_->Show(adapters);
  series_->resident_bytes.Set(process.resident_bytes);
  RaiseTo(series_->cpu_seconds, process.cpu_seconds);
  RaiseTo(series_->dropped_log_lines, DroppedLogLines());
  series_->running.Set(stats.running);
  series_->waiting.Set(stats.waiting);
  series_->waiting_for_capacity.Set(stats.waiting);
  series_->paused.Set(stats.paused);
  series_->waiting_tokens.Set(stats.waiting_tokens);
  series_->cache_usage.Set(static_cast<double>(stats.used_pages) / stats.total_pages);
  series_->snapshots.Set(stats.snapshots);
  RaiseTo(series_->prompt_tokens, stats.prompt_tokens);
  RaiseTo(series_->cached_tokens, stats.cached_tokens);
  RaiseTo(series_->cache_queries, stats.prompt_tokens);
  RaiseTo(series_->cache_hits, stats.cached_tokens);
  RaiseTo(series_->computed_tokens, stats.computed_tokens);
  RaiseTo(series_->generated_tokens, stats.generated_tokens);
  RaiseTo(series_->preemptions, stats.preemptions);
  RaiseTo(series_->non_finite_rows, stats.non_finite_rows);
  RaiseTo(series_->draft_tokens, stats.draft_tokens);
  RaiseTo(series_->accepted_draft_tokens, stats.accepted_draft_tokens);
  series_->step_time.RaiseTo(stats.step_tallies.seconds);
  series_->step_tokens.RaiseTo(stats.step_tallies.tokens);
  return series_->registry.Serialize();
}

}  // namespace weft
