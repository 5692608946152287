#include "runtime/engine/scheduler.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <set>

namespace weft {
namespace {

using testing::ElementsAre;

// Token ids count up from `first`, so that prompts share a prefix only if they start alike.
SequenceSpec Spec(int first, int prompt_length, int max_tokens) {
  std::vector<int32_t> prompt(prompt_length);
  std::iota(prompt.begin(), prompt.end(), first);
  return {.prompt = prompt, .max_tokens = max_tokens};
}

// With `token` at `count` positions of the prompt, from `position` on.
SequenceSpec Changed(SequenceSpec spec, int position, int32_t token, int count = 1) {
  std::vector<int32_t> prompt(spec.prompt.begin(), spec.prompt.end());
  std::fill_n(prompt.begin() + position, count, token);
  spec.prompt = prompt;
  return spec;
}

// A scheduler whose every sample gives token 1.
class Rig : public Scheduler {
 public:
  Rig(BatchLimits limits, int pages, int draft_tokens = 0)
      : Scheduler({limits, pages, {}, draft_tokens, /*cheap_rows=*/1 + draft_tokens}) {}

  SequenceId Send(SequenceSpec spec, std::chrono::seconds time = {}) {
    Add(next_, std::move(spec), TimePoint(time));
    return next_++;
  }

  // The sample row `nan_row`, if given, is not finite.
  Batch Step(int nan_row = kNone) {
    Batch batch;
    std::vector<SequenceEvent> events;
    EXPECT_TRUE(Schedule(batch, events));
    std::vector results(batch.samples.size(), SampleResult{{1, 0}});
    if (nan_row != kNone) results.at(nan_row) = {.finite = false};
    Complete(results, step_time, events);
    for (const SequenceEvent& event : events) {
      cached[event.sequence] = event.cached_tokens;
      if (event.kind == SequenceEvent::Kind::kFailed) failed.push_back(event.sequence);
      if (event.finish != FinishReason::kNotFinished) finished.push_back(event.sequence);
    }
    return batch;
  }

  void RunOut() {
    while (!idle()) Step();
  }

  // Runs `spec` alone, and says how much of its prompt was cached.
  int Hit(SequenceSpec spec) {
    const SequenceId id = Send(std::move(spec));
    RunOut();
    return cached.at(id);
  }

  Seconds step_time{};
  std::map<SequenceId, int> cached;
  std::vector<SequenceId> failed;
  std::vector<SequenceId> finished;

 private:
  SequenceId next_ = 0;
};

TEST(SchedulerTest, PacksDecodesAndPrefillChunksWithoutPadding) {
  Rig rig({.tokens = 24, .sequences = 4, .context = 64}, 16);
  rig.Send(Spec(100, 3, 10));
  EXPECT_THAT(rig.Step().cu_seqlens, ElementsAre(0, 3));

  rig.Send(Spec(200, 19, 10));
  EXPECT_THAT(rig.Step().cu_seqlens, ElementsAre(0, 1, 20));
  rig.Send(Spec(300, 30, 10));
  EXPECT_THAT(rig.Step().cu_seqlens, ElementsAre(0, 1, 2, 18));
  const Batch batch = rig.Step();
  EXPECT_THAT(batch.cu_seqlens, ElementsAre(0, 1, 2, 16));
  EXPECT_THAT(std::vector(batch.positions.begin(), batch.positions.begin() + 4),
              ElementsAre(5, 20, 16, 17));
  EXPECT_EQ(batch.samples.size(), 3);
}

TEST(SchedulerTest, SchedulesAheadOfTheDeviceButNotPastTheLastToken) {
  Rig rig({.tokens = 8, .sequences = 4, .context = 64}, 16);
  rig.Send(Spec(0, 3, 2));
  Batch batch;
  std::vector<SequenceEvent> events;
  ASSERT_TRUE(rig.Schedule(batch, events));
  const int32_t slot = batch.samples.at(0).slot;
  ASSERT_TRUE(rig.Schedule(batch, events));
  EXPECT_THAT(batch.tokens, ElementsAre(LastSampledBy(slot)));
  rig.Complete(std::vector<SampleResult>(1), /*took=*/{}, events);
  EXPECT_FALSE(rig.Schedule(batch, events));
}

TEST(SchedulerTest, PreemptsTheNewestWhichPicksUpWhatIsStillCached) {
  Rig rig({.tokens = 128, .sequences = 4, .context = 96}, 6);
  rig.Send(Spec(100, 16, 20));
  rig.Send(Spec(200, 48, 40));
  Batch batch;
  while (rig.stats().preemptions == 0) batch = rig.Step();
  // The older one has just needed its third page, and took the last of the other's four.
  EXPECT_THAT(batch.positions, ElementsAre(32));
  EXPECT_EQ(rig.stats().waiting, 1);

  while (rig.finished.empty()) rig.Step();
  EXPECT_EQ(rig.Step().positions.front(), 48);
}

TEST(SchedulerTest, CancellingFreesPagesAtOnce) {
  Rig rig({.tokens = 64, .sequences = 4, .context = 64}, 4);
  const SequenceId id = rig.Send(Spec(0, 40, 10));
  rig.Step();
  EXPECT_EQ(rig.stats().used_pages, 3);
  rig.Cancel(id);
  EXPECT_EQ(rig.stats().used_pages, 0);
  EXPECT_TRUE(rig.idle());
}

TEST(SchedulerTest, SixteenRequestsComputeOneColdPrefixOnce) {
  Rig rig({.tokens = 512, .sequences = 64, .context = 2048}, 2048);
  for (int request = 0; request < 16; ++request) {
    rig.Send(Changed(Spec(0, 1024 + 5, 1), 1024, 5000 + request));
  }
  rig.RunOut();
  EXPECT_EQ(rig.stats().computed_tokens, 1024 + 16 * 5);
}

TEST(SchedulerTest, ANextTurnHitsThePromptAndTheReply) {
  Rig rig({.tokens = 64, .sequences = 4, .context = 128}, 16);
  EXPECT_EQ(rig.Hit(Spec(100, 20, 29)), 0);
  EXPECT_EQ(rig.Hit(Changed(Spec(100, 60, 1), 20, 1, /*count=*/29)), 48);
}

TEST(SchedulerTest, AHitNeedsTheSameTokensFromTheStartAndTheSameSalt) {
  Rig rig({.tokens = 64, .sequences = 4, .context = 128}, 64);
  const SequenceSpec first = Spec(100, 50, 1);
  rig.Hit(first);
  EXPECT_EQ(rig.Hit(first), 48);

  EXPECT_EQ(rig.Hit(Changed(first, 20, 0)), 16);
  rig.Hit(Changed(Spec(100, 17, 1), 0, 0));
  EXPECT_EQ(rig.Hit(Changed(first, 0, 0)), 16);  // Not the same pages after another first one.
  EXPECT_EQ(rig.Hit(Spec(116, 34, 1)), 0);       // The same pages, at other positions.
  SequenceSpec salted = first;
  salted.salt = "other";
  EXPECT_EQ(rig.Hit(salted), 0);
  SequenceSpec scored = first;
  scored.score_prompt = true;
  EXPECT_EQ(rig.Hit(scored), 0);
}

TEST(SchedulerTest, EvictsWhatWasUsedLongestAgoFromItsEnd) {
  Rig rig({.tokens = 64, .sequences = 4, .context = 64}, 6);
  rig.Hit(Spec(100, 33, 1));
  rig.Hit(Spec(200, 33, 1));
  EXPECT_EQ(rig.Hit(Spec(100, 33, 1)), 32);
  rig.Hit(Spec(300, 40, 1));  // Three pages, of which two are free.
  EXPECT_EQ(rig.Hit(Spec(100, 33, 1)), 32);
  EXPECT_EQ(rig.Hit(Spec(200, 33, 1)), 16);
}

TEST(SchedulerTest, AShortPromptDoesNotWaitForALongOne) {
  for (const float penalty : {0.f, 1.f}) {
    Rig rig({.tokens = 512, .sequences = 4, .context = 8192}, 1024);
    const auto send = [&](SequenceSpec spec) {
      spec.sampling.presence_penalty = penalty;
      const SequenceId id = rig.Send(std::move(spec));
      rig.Step();
      return id;
    };
    send(Spec(0, 8000, 1));
    const SequenceId short_one = send(Spec(9000, 200, 1));
    EXPECT_THAT(rig.finished, ElementsAre(short_one));
  }
}

TEST(SchedulerTest, AShortPromptPassesALongOneInSmallBatchesAndAtDepth) {
  for (const int tokens : {8, 32, 64}) {
    Rig rig({.tokens = tokens, .sequences = 4, .context = 4096}, 512);
    rig.step_time = Seconds(10);  // So slow that chunks shrink with depth.
    rig.Send(Spec(0, 4000, 1));
    for (int step = 0; step < 60; ++step) rig.Step();
    const SequenceId short_one = rig.Send(Spec(9000, 20, 1));
    for (int step = 0; step < 6; ++step) rig.Step();
    EXPECT_THAT(rig.finished, ElementsAre(short_one)) << tokens;
  }
}

TEST(SchedulerTest, ShortPromptsDoNotStarveALongOne) {
  Rig rig({.tokens = 512, .sequences = 64, .context = 8192}, 2048);
  const SequenceId long_one = rig.Send(Spec(0, 2048, 1));
  for (int step = 0; step < 8; ++step) {
    for (int request = 0; request < 6; ++request) rig.Send(Spec(9000 + 6 * step + request, 100, 1));
    rig.Step();
  }
  EXPECT_THAT(rig.finished, testing::Contains(long_one));
}

TEST(SchedulerTest, PriorityTakesASlotUnlessTheOtherHasWaitedLongEnough) {
  for (const bool waited : {false, true}) {
    Rig rig({.tokens = 64, .sequences = 1, .context = 64}, 8);
    const SequenceId usual = rig.Send(Spec(100, 4, 10));
    rig.Step();
    SequenceSpec spec = Spec(200, 4, 10);
    spec.priority = -1;
    const SequenceId urgent = rig.Send(spec, kPriorityStep + std::chrono::seconds(waited ? 1 : -1));
    rig.RunOut();
    EXPECT_EQ(rig.finished.front(), waited ? usual : urgent);
  }
}

TEST(SchedulerTest, BansStopTokensAmongTheBiasesUntilMinTokens) {
  constexpr float kBan = -std::numeric_limits<float>::infinity();
  const auto is = [](int32_t token, float bias) { return testing::FieldsAre(token, bias); };
  Rig rig({.tokens = 8, .sequences = 4, .context = 64}, 4);
  rig.Send({.prompt = {1},
            .max_tokens = 2,
            .min_tokens = 1,
            .stop_tokens = {9, 5, 2, 9},
            .biases = {{3, 1}, {5, 2}}});
  EXPECT_THAT(rig.Step().biases, ElementsAre(is(2, kBan), is(3, 1), is(5, kBan), is(9, kBan)));
  EXPECT_THAT(rig.Step().biases, ElementsAre(is(3, 1), is(5, 2)));
}

TEST(SchedulerTest, AHeldSequenceKeepsItsPlaceWhileTheOthersGoOn) {
  Rig rig({.tokens = 64, .sequences = 4, .context = 64}, 8);
  const SequenceId held = rig.Send(Spec(100, 20, 10));
  rig.Send(Spec(200, 5, 10));
  rig.Step();
  rig.Hold(held);
  rig.Hold(held);  // For a second reason.
  EXPECT_THAT(rig.Step().positions, ElementsAre(5));
  rig.Proceed(held);
  EXPECT_THAT(rig.Step().positions, ElementsAre(6));
  EXPECT_EQ(rig.stats().used_pages, 3);
  rig.Proceed(held);
  EXPECT_THAT(rig.Step().positions, ElementsAre(20, 7));
}

TEST(SchedulerTest, IsIdleWhileAHeldSequenceHasTheOnlySlot) {
  Rig rig({.tokens = 64, .sequences = 1, .context = 64}, 8);
  const SequenceId held = rig.Send(Spec(100, 20, 10));
  const SequenceId queued = rig.Send(Spec(200, 5, 10));
  rig.Step();
  rig.Hold(held);
  Batch batch;
  std::vector<SequenceEvent> events;
  EXPECT_FALSE(rig.Schedule(batch, events));
  EXPECT_TRUE(rig.idle());

  rig.Vacate(held);
  rig.RunOut();
  rig.Proceed(held);
  rig.RunOut();
  EXPECT_THAT(rig.finished, ElementsAre(queued, held));
}

TEST(NonFiniteTest, ASampledOrScoredRowFailsOnlyItsOwnSequence) {
  for (const bool scored : {false, true}) {
    Rig rig({.tokens = 64, .sequences = 4, .context = 64}, 8);
    SequenceSpec spec = Spec(100, 20, 10);
    spec.score_prompt = scored;
    const SequenceId failing = rig.Send(spec);
    const SequenceId other = rig.Send(Spec(200, 20, 10));
    rig.Step(/*nan_row=*/0);
    rig.RunOut();
    EXPECT_THAT(rig.failed, ElementsAre(failing));
    EXPECT_THAT(rig.finished, ElementsAre(other));
    EXPECT_EQ(rig.stats().non_finite_rows, 1);
    EXPECT_EQ(rig.stats().used_pages, 0);
  }
}

TEST(NonFiniteTest, ADraftsRowFailsItsSequenceOnlyIfTheGuessWasRight) {
  for (const int32_t guess : {1, 2}) {
    Rig rig({.tokens = 64, .sequences = 4, .context = 64}, 8, /*draft_tokens=*/1);
    rig.Send({.prompt = {5, 6, 1, guess, 5, 6}, .max_tokens = 10});
    rig.Step();
    EXPECT_THAT(rig.Step(/*nan_row=*/1).tokens, ElementsAre(1, guess));
    EXPECT_EQ(rig.failed.size(), guess == 1 ? 1 : 0);
    EXPECT_EQ(rig.stats().non_finite_rows, guess == 1 ? 1 : 0);
  }
}

TEST(NonFiniteTest, ThePagesOfAFailedSequenceLeaveTheCache) {
  for (const bool preempted : {false, true}) {
    Rig rig({.tokens = 64, .sequences = 4, .context = 64}, 16);
    rig.Hit(Spec(100, 17, 1));
    rig.Hit(Spec(200, 17, 1));
    const SequenceId failing = rig.Send(Spec(100, 50, 10));  // It adopts a page, and adds two.
    Batch batch;
    std::vector<SequenceEvent> events;
    ASSERT_TRUE(rig.Schedule(batch, events));
    if (preempted) rig.Vacate(failing);
    rig.Complete(std::vector(1, SampleResult{.finite = false}), /*took=*/{}, events);

    EXPECT_EQ(rig.Hit(Spec(100, 50, 1)), 0);
    EXPECT_EQ(rig.Hit(Spec(100, 50, 1)), 48);
    EXPECT_EQ(rig.Hit(Spec(200, 17, 1)), 16);
  }
}

TEST(SequenceTest, SharesItsPromptUntilItHasOutput) {
  const SequenceSpec spec = Spec(0, 3, 2);
  Sequence sequence(spec);
  sequence.Advance(3);
  EXPECT_EQ(sequence.tokens().data(), spec.prompt.data());
  sequence.OnSampled(9);
  EXPECT_THAT(std::vector(sequence.tokens().begin(), sequence.tokens().end()),
              ElementsAre(0, 1, 2, 9));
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

}  // namespace
}  // namespace weft
