// Random arrivals, cancellations, deadlines, holds, priorities, NaNs, late masks and step times
// against a tiny pool. The scheduler audits its slots in every step, and its cache as it is
// destroyed.
#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <map>

#include "runtime/engine/scheduler.h"
#include "tests/runtime/engine/drive.h"
#include "tests/runtime/engine/fake_matcher.h"
#include "tests/runtime/engine/fake_model.h"
#include "tests/support/random.h"

namespace weft {
namespace {

struct Totals {
  int64_t finished = 0;
  int64_t cancelled = 0;
  int64_t failed = 0;
  int64_t holds = 0;
  int64_t masks = 0;
  int64_t cached_tokens = 0;
  int64_t preemptions = 0;
  int64_t right_guesses = 0;
  int64_t wrong_guesses = 0;
  int64_t snapshots = 0;  // Left at the end of each run.
};

// Which kinds of layer a model has.
struct Layers {
  const char* name = "Plain";
  bool full = true;
  bool windowed = false;
  bool recurrent = false;
};

CacheLayout RandomLayout(const Layers& layers, Random& random) {
  CacheLayout layout{.tables = {}, .state_pages = layers.recurrent ? 1 + random.Below(5) : 0};
  if (layers.full) layout.tables.push_back(0);
  for (int count = layers.windowed ? 1 + random.Below(2) : 0; count > 0; --count) {
    const int window = 2 + random.Below(50);
    layout.tables.insert(layout.tables.end(), 1 + random.Below(2), window);
  }
  return layout;
}

SchedulerOptions RandomOptions(const Layers& layers, Random& random) {
  const int sequences = 1 + random.Below(8);
  // Long enough for windows to move, and for one rolling snapshot to replace another.
  const int context = 20 + random.Below(layers.windowed || layers.recurrent ? 220 : 70);
  const CacheLayout layout = RandomLayout(layers, random);
  const int spare_pages = random.Below(12 * static_cast<int>(layout.PagesAt(1)));
  return {.limits = {sequences + random.Below(100), sequences, context},
          .pages = static_cast<int>(layout.LeastPagesFor(context)) +
                   (random.Below(8) == 0 ? 0 : spare_pages),
          .layout = layout,
          .draft_tokens = random.Below(20),
          .cheap_rows = random.Below(40),
          .fill_batches = random.Below(4) == 0,
          .vocabulary = kFakeVocabulary};
}

class Simulation {
 public:
  Simulation(const Layers& layers, uint64_t seed, Totals& totals)
      : random_(seed),
        options_(RandomOptions(layers, random_)),
        pipeline_(options_.limits, options_.pages, /*depth=*/1 + random_.Below(2), options_.layout),
        scheduler_(options_),
        totals_(totals) {}

  void Run(SequenceId requests) {
    for (SequenceId next = 0; next < requests || !live_.empty() || !scheduler_.idle();) {
      now_ += std::chrono::seconds(1);
      while (next < requests && live_.size() < 12 && random_.Below(3) == 0) Arrive(next++);
      Disturb();
      AnswerSomeMaskOrders();
      // As the engine does, so that a scheduler that is wrongly idle starves.
      if (!scheduler_.idle()) {
        const Seconds took = kTargetGap * random_.Below(20) / 10;
        for (const SequenceEvent& event : Drive(scheduler_, pipeline_, took)) Observe(event);
      }
      ASSERT_LT(now_.time_since_epoch(), std::chrono::seconds(1000 * requests)) << "starved";
    }
    EXPECT_EQ(scheduler_.stats().used_pages, 0);
    EXPECT_EQ(scheduler_.stats().waiting_tokens, 0);
    const EngineStats stats = scheduler_.stats();
    EXPECT_EQ(stats.non_finite_rows, failed_);
    totals_.failed += failed_;
    totals_.snapshots += stats.snapshots;
    totals_.preemptions += stats.preemptions;
    totals_.right_guesses += stats.accepted_draft_tokens;
    totals_.wrong_guesses += stats.draft_tokens - stats.accepted_draft_tokens;
  }

 private:
  struct Request {
    FakeOutput expected;
    FakeOutput actual;
    int starts = 0;
    int holds = 0;
    Scheduler::TimePoint deadline = Scheduler::TimePoint::max();
  };

  bool OneIn(int count) { return random_.Below(count) == 0; }

  // Often starts as an earlier request went, its output included.
  SequenceSpec RandomSpec() {
    const int context = options_.limits.context;
    SequenceSpec spec{.seed = random_.Bits(), .choice = random_.Below(3)};
    std::vector<int32_t> prompt(2 + random_.Below(context - 2));
    for (int32_t& token : prompt) token = random_.Below(kFakeVocabulary);
    if (OneIn(10) && earlier_prompt_.size() > 1) prompt = earlier_prompt_;  // As choices do.
    if (OneIn(2)) {
      std::copy_n(earlier_.begin(), std::min(earlier_.size(), prompt.size()), prompt.begin());
    }
    if (OneIn(6)) prompt[0] = random_.Below(2);  // The same later pages, after other first ones.
    if (OneIn(30)) prompt[random_.Below(prompt.size())] = kNanToken;
    spec.prompt = prompt;
    spec.max_tokens = random_.Below(context - static_cast<int>(spec.prompt.size()) + 1);
    spec.score_prompt = spec.max_tokens == 0 || OneIn(6);
    if (OneIn(2)) spec.stop_tokens = {random_.Below(kFakeVocabulary)};
    if (OneIn(8)) spec.biases = {{10, 1}, {30, 1}};
    if (OneIn(2)) spec.min_tokens = random_.Below(spec.max_tokens + 1);
    if (OneIn(2)) spec.sampling.presence_penalty = 1;
    if (OneIn(2)) spec.sampling.top_k = kRepetitiveTopK;
    if (OneIn(3)) spec.priority = random_.Below(5) - 2;
    if (OneIn(8)) spec.salt = "tenant";
    if (OneIn(4)) spec.matcher = FakeMatcher::Source({});
    return spec;
  }

  void Arrive(SequenceId id) {
    SequenceSpec spec = RandomSpec();
    Request& request = live_[id];
    request.expected = RunFakeModelAlone(spec);
    const std::vector<int32_t>& output = request.expected.tokens;
    earlier_prompt_.assign(spec.prompt.begin(), spec.prompt.end());
    earlier_ = earlier_prompt_;
    earlier_.insert(earlier_.end(), output.begin(), output.end());
    if (output.size() > 1 && OneIn(8)) {
      request.actual.tokens.assign(output.begin(), output.begin() + random_.Below(output.size()));
      spec.resumed = request.actual.tokens;
    }
    if (OneIn(10)) request.deadline = now_ + std::chrono::seconds(random_.Below(60));
    scheduler_.Add(id, std::move(spec), now_);
  }

  void Disturb() {
    for (auto entry = live_.begin(); entry != live_.end();) {
      const SequenceId id = entry->first;
      const int chance = random_.Below(1000);
      if (chance == 0 || entry->second.deadline <= now_) {
        scheduler_.Cancel(id);
        entry = live_.erase(entry);
        ++totals_.cancelled;
        continue;
      }
      int& holds = entry->second.holds;
      if (chance < 30) {
        scheduler_.Hold(id);
        ++holds;
        ++totals_.holds;
      }
      if (chance < 5) scheduler_.Vacate(id);
      if (chance >= 700 && holds > 0) {
        scheduler_.Proceed(id);
        --holds;
      }
      ++entry;
    }
  }

  void AnswerSomeMaskOrders() {
    scheduler_.TakeMaskOrders(mask_orders_);
    std::vector<SequenceEvent> stuck;
    std::erase_if(mask_orders_, [&](const MaskOrder& order) {
      if (OneIn(3)) return false;
      if (const std::shared_ptr<Guide> guide = order.guide.lock()) {
        scheduler_.Steer(order.sequence, guide->Answer(order.question), stuck);
        ++totals_.masks;
      }
      return true;
    });
    EXPECT_TRUE(stuck.empty());
  }

  void Observe(const SequenceEvent& event) {
    ASSERT_TRUE(live_.contains(event.sequence)) << "an event after the end";
    auto& [expected, actual, starts, holds, deadline] = live_.at(event.sequence);
    actual.Add(event);
    if (event.kind == SequenceEvent::Kind::kStarted) ++starts;
    if (event.kind == SequenceEvent::Kind::kFailed) ++failed_;
    if (!event.is_last()) return;
    EXPECT_TRUE(actual == expected) << "sequence " << event.sequence;
    EXPECT_EQ(starts, 1);
    live_.erase(event.sequence);
    ++totals_.finished;
    totals_.cached_tokens += event.cached_tokens;
  }

  Random random_;
  const SchedulerOptions options_;
  FakePipeline pipeline_;
  Scheduler scheduler_;
  Totals& totals_;
  Scheduler::TimePoint now_;
  std::map<SequenceId, Request> live_;
  std::vector<int32_t> earlier_prompt_;
  std::vector<int32_t> earlier_;
  std::vector<MaskOrder> mask_orders_;
  int64_t failed_ = 0;
};

TEST(SimulationTest, EveryRequestEndsOnceWithWhatItGetsAlone) {
  Totals totals;
  for (int seed = 0; seed < 500 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Simulation({}, seed, totals).Run(200);
  }
  EXPECT_EQ(totals.finished + totals.cancelled, 100000);
  // The run was as rough as it is meant to be.
  EXPECT_GT(totals.cancelled, 5000);
  EXPECT_GT(totals.failed, 2000);
  EXPECT_GT(totals.holds, 5000);
  EXPECT_GT(totals.masks, 50000);
  EXPECT_GT(totals.preemptions, 5000);
  EXPECT_GT(totals.cached_tokens, 100000);
  EXPECT_GT(totals.right_guesses, 5000);
  EXPECT_GT(totals.wrong_guesses, 5000);
}

class LayoutSimulationTest : public testing::TestWithParam<Layers> {};

TEST_P(LayoutSimulationTest, EveryRequestEndsOnceWithWhatItGetsAlone) {
  Totals totals;
  for (int seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Simulation(GetParam(), seed, totals).Run(60);
  }
  EXPECT_EQ(totals.finished + totals.cancelled, 6000);
  EXPECT_GT(totals.cancelled, 500);
  EXPECT_GT(totals.failed, 100);
  EXPECT_GT(totals.preemptions, 300);
  EXPECT_GT(totals.cached_tokens, 10000);
  EXPECT_GT(totals.right_guesses, 1000);
  EXPECT_GT(totals.wrong_guesses, 1000);
  EXPECT_EQ(totals.snapshots > 50, GetParam().recurrent);
}

INSTANTIATE_TEST_SUITE_P(
    Layers, LayoutSimulationTest,
    testing::Values(Layers{.name = "Hybrid", .recurrent = true},
                    Layers{.name = "Windowed", .windowed = true},
                    Layers{.name = "WindowOnly", .full = false, .windowed = true},
                    Layers{.name = "Both", .windowed = true, .recurrent = true}),
    [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace weft
