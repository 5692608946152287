#pragma once

#include <map>
#include <string>
#include <vector>

#include "prometheus/counter.h"
#include "prometheus/family.h"
#include "prometheus/gauge.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"

namespace weft {

// Gives every metric the model's labels, and the prefix unless its name starts with "process_",
// which all of Prometheus's clients share.
class MetricRegistry {
 public:
  using Buckets = std::vector<double>;

  MetricRegistry(std::string prefix, const std::string& model_name);

  prometheus::Family<prometheus::Counter>& Counters(const char* name, const char* help);
  prometheus::Family<prometheus::Gauge>& Gauges(const char* name, const char* help);
  prometheus::Counter& AddCounter(const char* name, const char* help);
  prometheus::Gauge& AddGauge(const char* name, const char* help);
  prometheus::Histogram& AddHistogram(const char* name, const char* help, const Buckets& buckets);

  std::string Serialize() const;

 private:
  template <typename Builder>
  auto& Register(Builder builder, const std::string& name, const char* help);

  const std::string prefix_;
  const std::map<std::string, std::string> labels_;
  prometheus::Registry registry_;
};

}  // namespace weft
