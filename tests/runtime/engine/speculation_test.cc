#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <vector>

#include "runtime/engine/prompt_lookup.h"
#include "runtime/engine/scheduler.h"
#include "tests/runtime/engine/drive.h"
#include "tests/runtime/engine/fake_model.h"

namespace weft {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

std::vector<int32_t> Guess(const PromptLookup& lookup, const std::vector<int32_t>& tokens) {
  std::vector<int32_t> draft;
  lookup.Propose(tokens, 0, 8, draft);
  return draft;
}

TEST(PromptLookupTest, FollowsTheLongestMatchAndThenTheLatest) {
  EXPECT_THAT(Guess({}, {1}), IsEmpty());
  EXPECT_THAT(Guess({}, {2, 3, 7, 8, 1, 2, 3}), IsEmpty());
  EXPECT_THAT(Guess({}, {1, 2, 3, 7, 8, 1, 2, 3, 5, 6, 1, 2, 3}), ElementsAre(5, 6));
  EXPECT_THAT(Guess({}, {0, 1, 2, 3, 7, 8, 1, 2, 3, 5, 0, 1, 2, 3}), ElementsAre(7, 8, 1));
}

TEST(PromptLookupTest, GoesRoundALoop) {
  EXPECT_THAT(Guess({}, {1, 2, 1, 2, 1, 2, 1, 2}), ElementsAre(1, 2, 1, 2, 1));
}

TEST(PromptLookupTest, ALeadCountsTowardsTheMatch) {
  std::vector<int32_t> draft;
  PromptLookup().Propose(std::vector{1, 2, 3, 4, 5, 6, 7, 8, 1, 2, 3}, /*lead=*/1, 8, draft);
  EXPECT_THAT(draft, ElementsAre(4, 5, 6, 7));
}

TEST(PromptLookupTest, BacksOffAfterAWrongGuessAndRecovers) {
  const std::vector<int32_t> tokens = {1, 2, 3, 7, 8, 1, 2, 3};
  PromptLookup lookup;
  lookup.Learn(false);
  EXPECT_THAT(Guess(lookup, tokens), IsEmpty());
  lookup.Learn(true);
  EXPECT_THAT(Guess(lookup, tokens), ElementsAre(7, 8));
}

// Requests whose model counts from 0 to 19 over and over, as their prompts do.
EngineStats Count(int requests, int depth, const Sampling& sampling = {}, int state_pages = 0) {
  constexpr int kPeriod = 20;
  Scheduler scheduler({.limits = {.tokens = 512, .sequences = 9, .context = 256},
                       .pages = 256,
                       .layout = {.state_pages = state_pages},
                       .draft_tokens = 4,
                       .cheap_rows = 9});
  std::vector<int32_t> prompt(2 * size_t{kPeriod});
  for (int i = 0; i < 2 * kPeriod; ++i) prompt[i] = i % kPeriod;
  const SequenceSpec spec{.prompt = prompt, .max_tokens = 101, .sampling = sampling};
  for (int id = 0; id < requests; ++id) scheduler.Add(id, spec, {});

  Batch batch;
  std::vector<SequenceEvent> events;
  std::vector<std::vector<SampleResult>> in_flight;
  while (!scheduler.idle()) {
    if (std::ssize(in_flight) < depth && scheduler.Schedule(batch, events)) {
      std::vector<SampleResult>& results = in_flight.emplace_back();
      for (const SampleRow& row : batch.samples) {
        results.push_back({{(batch.positions[row.row] + 1) % kPeriod}});
      }
    } else {
      scheduler.Complete(in_flight.front(), /*took=*/{}, events);
      in_flight.erase(in_flight.begin());
    }
  }
  return scheduler.stats();
}

TEST(SpeculationTest, RightGuessesSaveStepsAtEitherDepth) {
  for (const int depth : {1, 2}) {
    const EngineStats stats = Count(1, depth);
    // At depth 2, one more step is on its way in case the last guesses are wrong.
    EXPECT_EQ(stats.steps, depth + 100 / 5);
    EXPECT_EQ(stats.accepted_draft_tokens, 80);
    EXPECT_EQ(stats.draft_tokens, 80);
  }
}

// Right guesses are computed again in the next step, which leaves fewer of the 9 rows for new ones.
TEST(SpeculationTest, RightGuessesSaveStepsWithRecurrentStateToo) {
  for (const int depth : {1, 2}) {
    const EngineStats stats = Count(1, depth, {}, /*state_pages=*/3);
    EXPECT_LE(stats.steps, depth == 1 ? 21 : 29);
    EXPECT_EQ(stats.accepted_draft_tokens, stats.draft_tokens);
  }
}

// The fake model repeats itself four times in five, so guesses fail at every place in a draft.
TEST(SpeculationTest, EveryStepOverlapsTheNextAndGivesAToken) {
  const SchedulerOptions options{.limits = {.tokens = 64, .sequences = 2, .context = 512},
                                 .pages = 64,
                                 .draft_tokens = 8,
                                 .cheap_rows = 32};
  const SequenceSpec spec{
      .prompt = {0, 1, 2, 0, 1, 2}, .max_tokens = 500, .sampling = {.top_k = kRepetitiveTopK}};
  Scheduler scheduler(options);
  FakePipeline pipeline(options.limits, options.pages, /*depth=*/2);
  scheduler.Add(0, spec, {});
  Drive(scheduler, pipeline);

  FakeOutput output;
  while (output.finish == FinishReason::kNotFinished) {
    const size_t earlier = output.tokens.size();
    for (const SequenceEvent& event : Drive(scheduler, pipeline)) output.Add(event);
    ASSERT_GT(output.tokens.size(), earlier);
    if (earlier + 1 < spec.max_tokens) {
      ASSERT_EQ(scheduler.incomplete_batches(), 1);
    }
  }
  EXPECT_TRUE(output == RunFakeModelAlone(spec));
  const EngineStats stats = scheduler.stats();
  EXPECT_EQ(stats.steps + stats.accepted_draft_tokens, spec.max_tokens);
  EXPECT_GT(stats.accepted_draft_tokens, 25);
  EXPECT_GT(stats.draft_tokens - stats.accepted_draft_tokens, 25);
}

TEST(SpeculationTest, AFullBatchOrAPenaltyMakesNoDrafts) {
  EXPECT_EQ(Count(1, 1, {.repetition_penalty = 1.1f}).draft_tokens, 0);
  // Only the first to start and the last to end ever have rows to spare.
  EXPECT_LE(Count(9, 1).draft_tokens, 4);
}

}  // namespace
}  // namespace weft
