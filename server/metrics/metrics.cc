#include "server/metrics/metrics.h"

#include <array>
#include <map>
#include <mutex>
#include <vector>

#include "kernels/batch.h"
#include "prometheus/counter.h"
#include "prometheus/gauge.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"
#include "prometheus/text_serializer.h"

namespace weft {
namespace {

using prometheus::Counter;
using prometheus::Family;
using prometheus::Gauge;
using prometheus::Histogram;
using Buckets = std::vector<double>;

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

// Gives every metric the prefix and the model's label.
class ModelRegistry {
 public:
  explicit ModelRegistry(const std::string& model_name) : labels_{{"model_name", model_name}} {}

  Family<Counter>& Counters(const char* name, const char* help) {
    return Add(prometheus::BuildCounter(), name, help);
  }
  Family<Gauge>& Gauges(const char* name, const char* help) {
    return Add(prometheus::BuildGauge(), name, help);
  }
  Histogram& AddHistogram(const char* name, const char* help, const Buckets& buckets) {
    return Add(prometheus::BuildHistogram(), name, help).Add({}, buckets);
  }

  std::string Serialize() const {
    return prometheus::TextSerializer().Serialize(registry_.Collect());
  }

 private:
  template <typename Builder>
  auto Add(Builder builder, const char* name, const char* help)
      -> decltype(builder.Register(std::declval<prometheus::Registry&>())) {
    return builder.Name(std::string("weft_") + name).Help(help).Labels(labels_).Register(registry_);
  }

  std::map<std::string, std::string> labels_;
  prometheus::Registry registry_;
};

// For a total that the generator keeps. Snapshots may arrive out of order.
void RaiseTo(Counter& counter, int64_t total) {
  if (total > counter.Value()) counter.Increment(total - counter.Value());
}

}  // namespace

struct Metrics::Series {
  explicit Series(const std::string& model_name) : registry(model_name) {}

  ModelRegistry registry;
  std::mutex scrape_mutex;

  Gauge& running = registry.Gauges("num_requests_running", "Choices being computed.").Add({});
  Gauge& waiting = registry.Gauges("num_requests_waiting", "Choices queued or preempted.").Add({});
  Gauge& paused = registry.Gauges("num_requests_paused", "Choices waiting for a reader.").Add({});
  Gauge& waiting_tokens =
      registry.Gauges("num_tokens_waiting", "Prompt tokens of the choices queued.").Add({});
  Gauge& cache_usage =
      registry.Gauges("kv_cache_usage_perc", "Share of the KV cache in use, 0 to 1.").Add({});
  Counter& prompt_tokens =
      registry.Counters("prompt_tokens_total", "Prompt tokens, once a request.").Add({});
  Counter& cached_tokens =
      registry.Counters("prompt_tokens_cached_total", "Prompt tokens not computed.").Add({});
  Counter& cache_queries =
      registry.Counters("prefix_cache_queries_total", "Tokens sought in the cache.").Add({});
  Counter& cache_hits =
      registry.Counters("prefix_cache_hits_total", "Tokens found in the cache.").Add({});
  Counter& computed_tokens =
      registry.Counters("computed_tokens_total", "Tokens put through the model.").Add({});
  Counter& generated_tokens =
      registry.Counters("generation_tokens_total", "Tokens generated.").Add({});
  Counter& preemptions =
      registry.Counters("num_preemptions_total", "Times a choice gave up its pages.").Add({});
  Family<Counter>& requests =
      registry.Counters("requests_total", "Generation requests ended, by status.");
  Family<Counter>& choices =
      registry.Counters("request_success_total", "Choices ended, by finish reason.");
  // In the order of FinishReason.
  std::array<Counter*, 3> choices_by_reason = {&choices.Add({{"finished_reason", "abort"}}),
                                               &choices.Add({{"finished_reason", "stop"}}),
                                               &choices.Add({{"finished_reason", "length"}})};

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
};

Metrics::Metrics(const std::string& model_name, const GeneratorStats& stats)
    : series_(std::make_unique<Series>(model_name)) {
  series_->registry.Gauges("cache_config_info", "The shape of the KV cache.")
      .Add({{"block_size", std::to_string(kPageTokens)},
            {"num_gpu_blocks", std::to_string(stats.total_pages)}})
      .Set(1);
  series_->requests.Add({{"status", "OK"}});
}

Metrics::~Metrics() = default;

void Metrics::ObserveFirstToken(Seconds since_arrival) {
  series_->first_token.Observe(since_arrival.count());
}

void Metrics::ObserveTokenGap(Seconds gap) { series_->token_gap.Observe(gap.count()); }

void Metrics::CountFinishedChoices(FinishReason reason, int choices) {
  series_->choices_by_reason[static_cast<int>(reason)]->Increment(choices);
}

void Metrics::CountRequest(absl::StatusCode code) {
  series_->requests.Add({{"status", absl::StatusCodeToString(code)}}).Increment();
}

void Metrics::ObserveSuccess(const RequestSummary& summary, int choices, Seconds total) {
  series_->total_time.Observe(total.count());
  series_->queue_time.Observe(summary.queue.count());
  series_->prefill_time.Observe(summary.prefill.count());
  series_->decode_time.Observe(summary.decode.count());
  series_->inference_time.Observe((summary.prefill + summary.decode).count());
  series_->prompt_length.Observe(summary.usage.prompt_tokens);
  series_->reply_length.Observe(summary.usage.completion_tokens);
  series_->choice_count.Observe(choices);
  const double gaps = static_cast<double>(summary.usage.completion_tokens) / choices - 1;
  if (gaps > 0) series_->time_per_token.Observe(summary.decode.count() / gaps);
}

std::string Metrics::Scrape(const GeneratorStats& stats) {
  const std::lock_guard lock(series_->scrape_mutex);
  series_->running.Set(stats.running);
  series_->waiting.Set(stats.waiting);
  series_->paused.Set(stats.paused);
  series_->waiting_tokens.Set(stats.waiting_tokens);
  series_->cache_usage.Set(static_cast<double>(stats.used_pages) / stats.total_pages);
  RaiseTo(series_->prompt_tokens, stats.prompt_tokens);
  RaiseTo(series_->cached_tokens, stats.cached_tokens);
  RaiseTo(series_->cache_queries, stats.prompt_tokens);
  RaiseTo(series_->cache_hits, stats.cached_tokens);
  RaiseTo(series_->computed_tokens, stats.computed_tokens);
  RaiseTo(series_->generated_tokens, stats.generated_tokens);
  RaiseTo(series_->preemptions, stats.preemptions);
  return series_->registry.Serialize();
}

}  // namespace weft
