#include "server/metrics/registry.h"

#include <algorithm>
#include <utility>

#include "prometheus/metric_family.h"
#include "prometheus/text_serializer.h"

namespace weft {

MetricRegistry::MetricRegistry(std::string prefix, const std::string& model_name)
    : prefix_(std::move(prefix)), labels_{{"model_name", model_name}, {"engine", "0"}} {}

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
  // vLLM names this histogram like a counter. promtool objects to that, so only vLLM's prefix has
  // it.
  const auto tokens =
      std::ranges::find(families, "vllm:iteration_tokens", &prometheus::MetricFamily::name);
  if (tokens != families.end()) {
    families.push_back(*tokens);
    families.back().name += "_total";
  }
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace weft
