// What scheduling a step costs, as the batch, the queue and the cache grow.
#include <benchmark/benchmark.h>

#include <numeric>
#include <utility>
#include <vector>

#include "runtime/engine/scheduler.h"

namespace weft {
namespace {

constexpr int kPromptTokens = 512;
constexpr int kOutputTokens = 128;

// A server in its steady state: each request that ends is replaced by a new one with a cold prompt.
class Load {
 public:
  Load(int running, int queued, int pages, const CacheLayout& layout)
      : scheduler_({.limits = {.tokens = 16 * running, .sequences = running, .context = 1024},
                    .pages = pages,
                    .layout = layout}) {
    for (int request = 0; request < running + queued; ++request) Arrive();
    const int64_t tokens_to_fill = int64_t{pages} * kPromptTokens / layout.PagesAt(kPromptTokens);
    while (scheduler_.stats().computed_tokens < tokens_to_fill) Step();
  }

  void Step() {
    events_.clear();
    scheduler_.Schedule(batch_, events_);
    results_.resize(batch_.samples.size());
    scheduler_.Complete(results_, /*took=*/{}, events_);
    for (const SequenceEvent& event : events_) {
      if (event.finish != FinishReason::kNotFinished) Arrive();
    }
  }

 private:
  void Arrive() {
    std::vector<int32_t> prompt(kPromptTokens);
    std::iota(prompt.begin(), prompt.end(), static_cast<int32_t>(next_));
    scheduler_.Add(next_++, {.prompt = std::move(prompt), .max_tokens = kOutputTokens}, {});
  }

  Scheduler scheduler_;
  SequenceId next_ = 0;
  Batch batch_;
  std::vector<SampleResult> results_;
  std::vector<SequenceEvent> events_;
};

void ScheduleStep(benchmark::State& state, const CacheLayout& layout) {
  Load load(state.range(0), state.range(1), state.range(2), layout);
  for ([[maybe_unused]] auto iteration : state) load.Step();
}

void Sizes(benchmark::internal::Benchmark* benchmark) {
  benchmark->ArgNames({"running", "queued", "pages"})
      ->Args({64, 1024, 32768})
      ->Args({64, 10240, 327680})
      ->Args({640, 10240, 327680})
      ->Iterations(5000)
      ->Unit(benchmark::kMicrosecond);
}

BENCHMARK_CAPTURE(ScheduleStep, plain, CacheLayout{})->Apply(Sizes);
BENCHMARK_CAPTURE(ScheduleStep, windowed, CacheLayout{.tables = {0, 128, 128, 128, 128, 128}})
    ->Apply(Sizes);
BENCHMARK_CAPTURE(ScheduleStep, hybrid, CacheLayout{.state_pages = 100})->Apply(Sizes);

}  // namespace
}  // namespace weft
