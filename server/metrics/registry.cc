#include "server/metrics/registry.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "prometheus/metric_family.h"
#include "prometheus/text_serializer.h"

namespace weft {
namespace {

constexpr std::string_view kVllmPrefix = "vllm:";

// Names that tools made for vLLM also ask for. All but the first are from its earlier releases,
// and that one, a histogram named like a counter, would fail promtool's check.
constexpr std::pair<const char*, const char*> kVllmAliases[] = {
    {"vllm:iteration_tokens", "vllm:iteration_tokens_total"},
    {"vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"},
    {"vllm:prefix_cache_queries_total", "vllm:gpu_prefix_cache_queries_total"},
    {"vllm:prefix_cache_hits_total", "vllm:gpu_prefix_cache_hits_total"},
    {"vllm:inter_token_latency_seconds", "vllm:time_per_output_token_seconds"},
};

}  // namespace

MetricRegistry::MetricRegistry(std::string prefix, const std::string& model_name)
    : prefix_(std::move(prefix)), labels_{{"model_name", model_name}, {"engine", "0"}} {
  if (prefix_ == kVllmPrefix) AddGauge("num_requests_swapped", "Always 0: nothing is swapped.");
}

template <typename Builder>
auto& MetricRegistry::Register(Builder builder, const std::string& name, const char* help) {
  builder.Name(name.starts_with("process_") ? name : prefix_ + name);
  return builder.Help(help).Labels(labels_).Register(registry_);
}

prometheus::Family<prometheus::Counter>& MetricRegistry::Counters(const char* name,
                                                                  const char* help) {
  return Register(prometheus::BuildCounter(), name, help);
}

prometheus::Family<prometheus::Gauge>& MetricRegistry::Gauges(const char* name, const char* help) {
  return Register(prometheus::BuildGauge(), name, help);
}

prometheus::Counter& MetricRegistry::AddCounter(const char* name, const char* help) {
  return Counters(name, help).Add({});
}

prometheus::Gauge& MetricRegistry::AddGauge(const char* name, const char* help) {
  return Gauges(name, help).Add({});
}

prometheus::Histogram& MetricRegistry::AddHistogram(const char* name, const char* help,
                                                    const Buckets& buckets) {
  return Register(prometheus::BuildHistogram(), name, help).Add({}, buckets);
}

std::string MetricRegistry::Serialize() const {
  std::vector<prometheus::MetricFamily> families = registry_.Collect();
  for (const auto& [name, alias] : kVllmAliases) {
    const auto original = std::ranges::find(families, name, &prometheus::MetricFamily::name);
    if (original == families.end()) continue;  // The prefix is not vLLM's.
    families.push_back(*original);
    families.back().name = alias;
  }
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace weft
