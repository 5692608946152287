#include "runtime/engine/scheduler.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <set>

#include "tests/runtime/engine/drive.h"
#include "tests/runtime/engine/fake_model.h"
#include "tests/support/random.h"

namespace weft {
namespace {

using testing::ElementsAre;

SequenceSpec Spec(int prompt_length, int max_tokens) {
  return {.prompt = std::vector<int32_t>(prompt_length, 7), .max_tokens = max_tokens};
}

// Schedules a batch and completes it, with token 1 for every sample.
Batch RunStep(Scheduler& scheduler) {
  Batch batch;
  std::vector<SequenceEvent> events;
  EXPECT_TRUE(scheduler.Schedule(batch, events));
  scheduler.Complete(std::vector(batch.samples.size(), SampleResult{{1, 0}}), events);
  return batch;
}

TEST(SchedulerTest, PacksDecodesAndPrefillChunksWithoutPadding) {
  Scheduler scheduler({.tokens = 8, .sequences = 4, .context = 64}, 16);
  scheduler.Add(0, Spec(3, 10));
  EXPECT_THAT(RunStep(scheduler).cu_seqlens, ElementsAre(0, 3));

  scheduler.Add(1, Spec(10, 10));
  scheduler.Add(2, Spec(2, 10));
  EXPECT_THAT(RunStep(scheduler).positions, ElementsAre(3, 0, 1, 2, 3, 4, 5, 6));
  const Batch batch = RunStep(scheduler);
  EXPECT_THAT(batch.positions, ElementsAre(4, 7, 8, 9, 0, 1));
  EXPECT_THAT(batch.cu_seqlens, ElementsAre(0, 1, 4, 6));
  EXPECT_EQ(batch.samples.size(), 3);
}

TEST(SchedulerTest, SchedulesAheadOfTheDeviceButNotPastTheLastToken) {
  Scheduler scheduler({.tokens = 8, .sequences = 4, .context = 64}, 16);
  scheduler.Add(0, Spec(3, 2));
  Batch batch;
  std::vector<SequenceEvent> events;
  ASSERT_TRUE(scheduler.Schedule(batch, events));
  const int32_t slot = batch.samples.at(0).slot;
  ASSERT_TRUE(scheduler.Schedule(batch, events));
  EXPECT_THAT(batch.tokens, ElementsAre(LastSampledBy(slot)));
  scheduler.Complete(std::vector<SampleResult>(1), events);
  EXPECT_FALSE(scheduler.Schedule(batch, events));
}

TEST(SchedulerTest, PreemptsTheNewestWhenPagesRunOut) {
  Scheduler scheduler({.tokens = 64, .sequences = 4, .context = 64}, 4);
  scheduler.Add(0, Spec(16, 40));
  scheduler.Add(1, Spec(4, 40));
  Batch batch;
  while (scheduler.stats().preemptions == 0) batch = RunStep(scheduler);
  // The older one has just needed its third page.
  EXPECT_THAT(batch.positions, ElementsAre(32));
  EXPECT_EQ(scheduler.stats().used_pages, 3);
  EXPECT_EQ(scheduler.stats().waiting, 1);
}

TEST(SchedulerTest, CancellingFreesPagesAtOnce) {
  Scheduler scheduler({.tokens = 64, .sequences = 4, .context = 64}, 4);
  scheduler.Add(0, Spec(40, 10));
  RunStep(scheduler);
  EXPECT_EQ(scheduler.stats().used_pages, 3);
  scheduler.Cancel(0);
  EXPECT_EQ(scheduler.stats().used_pages, 0);
  EXPECT_TRUE(scheduler.idle());
}

TEST(RandomDrawTest, DependsOnSeedChoiceAndPosition) {
  std::set<uint64_t> draws;
  int upper_half = 0;
  for (int index = 0; index < 8000; ++index) {
    const uint64_t draw = RandomDraw(index % 20, index / 20 % 20, index / 400);
    draws.insert(draw);
    upper_half += static_cast<int>(draw >> 63);
  }
  EXPECT_EQ(draws.size(), 8000);
  EXPECT_NEAR(upper_half, 4000, 180);  // Four standard deviations.
}

SequenceSpec RandomSpec(Random& random, int context) {
  SequenceSpec spec{.seed = random.Bits(), .choice = random.Below(3)};
  spec.prompt.resize(2 + random.Below(context - 2));
  for (int32_t& token : spec.prompt) token = random.Below(kFakeVocabulary);
  spec.max_tokens = random.Below(context - static_cast<int>(spec.prompt.size()) + 1);
  spec.score_prompt = spec.max_tokens == 0 || random.Below(4) == 0;
  if (random.Below(2) == 0) spec.stop_tokens = {random.Below(kFakeVocabulary)};
  if (random.Below(2) == 0) spec.min_tokens = random.Below(spec.max_tokens + 1);
  if (random.Below(2) == 0) spec.sampling.presence_penalty = 1;
  return spec;
}

// Random arrivals and cancellations against a small pool.
class Simulation {
 public:
  Simulation(uint64_t seed, int depth)
      : random_(seed),
        limits_(RandomLimits(random_)),
        pages_(CeilDiv(limits_.context, kPageTokens) + random_.Below(12)),
        pipeline_(limits_, pages_, depth),
        scheduler_(limits_, pages_) {}

  EngineStats Run(SequenceId requests) {
    for (SequenceId next = 0; next < requests || !scheduler_.idle();) {
      while (next < requests && live_.size() < 12 && random_.Below(3) == 0) Arrive(next++);
      if (!live_.empty() && random_.Below(60) == 0) CancelOne();
      for (const SequenceEvent& event : Drive(scheduler_, pipeline_)) Observe(event);
    }
    EXPECT_TRUE(live_.empty());
    return scheduler_.stats();
  }

 private:
  struct Request {
    FakeOutput expected;
    FakeOutput actual;
    int starts = 0;
  };

  static BatchLimits RandomLimits(Random& random) {
    const int sequences = 1 + random.Below(8);
    return {sequences + random.Below(100), sequences, 20 + random.Below(80)};
  }

  void Arrive(SequenceId id) {
    SequenceSpec spec = RandomSpec(random_, limits_.context);
    live_[id].expected = RunFakeModelAlone(spec);
    scheduler_.Add(id, std::move(spec));
  }

  void CancelOne() {
    const auto victim = std::next(live_.begin(), random_.Below(static_cast<int>(live_.size())));
    scheduler_.Cancel(victim->first);
    live_.erase(victim);
  }

  void Observe(const SequenceEvent& event) {
    ASSERT_TRUE(live_.contains(event.sequence)) << "an event after the end";
    auto& [expected, actual, starts] = live_.at(event.sequence);
    const auto [token, logprob] = event.result.chosen;
    if (event.kind == SequenceEvent::Kind::kStarted) ++starts;
    if (event.kind == SequenceEvent::Kind::kScored) actual.prompt_scores.push_back(logprob);
    if (event.kind == SequenceEvent::Kind::kSampled) actual.tokens.push_back(token);
    if (event.finish == FinishReason::kNotFinished) return;
    actual.finish = event.finish;
    EXPECT_TRUE(actual == expected) << "sequence " << event.sequence;
    EXPECT_EQ(starts, 1);
    live_.erase(event.sequence);
  }

  Random random_;
  BatchLimits limits_;
  int pages_;
  FakePipeline pipeline_;
  Scheduler scheduler_;
  std::map<SequenceId, Request> live_;
};

TEST(SchedulerTest, AnyScheduleGivesEachRequestWhatItGetsAlone) {
  int64_t preemptions = 0;
  for (int seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const EngineStats stats = Simulation(seed, /*depth=*/1 + seed % 2).Run(60);
    EXPECT_EQ(stats.used_pages, 0);
    preemptions += stats.preemptions;
  }
  EXPECT_GT(preemptions, 100);
}

}  // namespace
}  // namespace weft
