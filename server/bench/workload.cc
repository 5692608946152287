#include "server/bench/workload.h"

#include <cmath>
#include <iterator>
#include <utility>

namespace weft::bench {
namespace {

// After a space, each is one token of the usual tokenizers.
constexpr const char* kWords[] = {"time",  "year", "people", "way",   "day",   "man",   "thing",
                                  "life",  "hand", "part",   "child", "world", "place", "work",
                                  "week",  "case", "point",  "group", "house", "water", "room",
                                  "money", "fact", "night",  "book",  "word",  "side",  "head"};

}  // namespace

Workload::Workload(const WorkloadOptions& options, int vocabulary)
    : options_(options), vocabulary_(vocabulary), random_(options.seed), arrivals_(~options.seed) {
  AppendTokens(options.shared_prefix, prefix_);
}

void Workload::AppendTokens(int count, TokenIds& ids) {
  const int kinds = options_.kind == PromptKind::kTokens ? vocabulary_ : std::size(kWords);
  for (int i = 0; i < count; ++i) ids.push_back(Draw({0, kinds - 1}));
}

Job Workload::NextJob() {
  TokenIds ids = prefix_;
  AppendTokens(Draw(options_.input_tokens), ids);
  Job job = {.output_tokens = Draw(options_.output_tokens), .cache_salt = salt_};
  if (options_.kind == PromptKind::kTokens) {
    job.prompt = std::move(ids);
    return job;
  }
  std::string text;
  for (const int word : ids) text.append(text.empty() ? "" : " ").append(kWords[word]);
  job.prompt = options_.kind == PromptKind::kText ? Input(text) : Chat{{{"user", text}}};
  return job;
}

std::optional<double> Workload::NextGap() {
  if (!options_.rate) return std::nullopt;
  const double uniform = (arrivals_() >> 11) * 0x1p-53;
  return -std::log1p(-uniform) / *options_.rate;  // A Poisson process.
}

}  // namespace weft::bench
