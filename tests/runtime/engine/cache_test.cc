// Windows and recurrent state in the shared cache, on the fake model.
#include <gtest/gtest.h>

#include <algorithm>
#include <limits>
#include <map>
#include <vector>

#include "runtime/engine/scheduler.h"
#include "tests/runtime/engine/drive.h"
#include "tests/runtime/engine/fake_model.h"
#include "tests/support/random.h"

namespace weft {
namespace {

using Tokens = std::vector<int32_t>;

const CacheLayout kHybrid = {.state_pages = 100};
const CacheLayout kGemma = {.tables = {0, 1024, 1024, 1024, 1024, 1024, 1024}};
const CacheLayout kWindowOnly = {.tables = {500}};
const CacheLayout kBoth = {.tables = {0, 200}, .state_pages = 30};

Tokens Text(uint64_t seed, int length) {
  Random random(seed);
  Tokens text(length);
  for (int32_t& token : text) token = random.Below(kFakeVocabulary);
  return text;
}

Tokens operator+(Tokens first, const Tokens& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Tokens Cut(Tokens text, int tail) {
  text.resize(text.size() - tail);
  return text;
}

SchedulerOptions Options(const CacheLayout& layout, int pages = 20000, int context = 16384) {
  return {.limits = {.tokens = 512, .sequences = 16, .context = context},
          .pages = pages,
          .layout = layout};
}

struct Outcome {
  Tokens reply;  // The first request's.
  int64_t computed = 0;
  int64_t steps = 0;
};

class Server {
 public:
  Server(const SchedulerOptions& options, int depth)
      : scheduler(options), pipeline_(options.limits, options.pages, depth, options.layout) {}

  SequenceId Send(const SequenceSpec& spec) {
    expected_[next_] = RunFakeModelAlone(spec);
    scheduler.Add(next_, spec, {});
    return next_++;
  }

  void Step() {
    for (const SequenceEvent& event : Drive(scheduler, pipeline_))
      outputs[event.sequence].Add(event);
    most_used = std::max(most_used, scheduler.stats().used_pages);
  }

  // Runs these to their ends, with any that were sent earlier, and checks every reply.
  Outcome Run(const std::vector<SequenceSpec>& specs) {
    const EngineStats before = scheduler.stats();
    const SequenceId first = next_;
    for (const SequenceSpec& spec : specs) Send(spec);
    while (!scheduler.idle()) Step();
    EXPECT_TRUE(outputs == expected_);
    const EngineStats after = scheduler.stats();
    EXPECT_EQ(after.used_pages, 0);
    return {specs.empty() ? Tokens{} : outputs[first].tokens,
            after.computed_tokens - before.computed_tokens, after.steps - before.steps};
  }

  Outcome Ask(const Tokens& prompt, int max_tokens = 1) {
    return Run({{.prompt = prompt, .max_tokens = max_tokens}});
  }

  // Fills the pool with cached work that nobody will ask for again.
  void Fill() {
    for (int pages = 0; pages < scheduler.stats().total_pages; pages += 30) Ask(Fresh(500));
  }

  // Runs a request while others come and go, and gives its reply.
  Tokens AskInTraffic(const Tokens& prompt, int max_tokens) {
    const SequenceId id = Send({.prompt = prompt, .max_tokens = max_tokens});
    for (int step = 0; outputs[id].finish == FinishReason::kNotFinished; ++step) {
      if (step % 20 == 0) Send({.prompt = Fresh(500), .max_tokens = 5});
      Step();
    }
    Run({});
    return outputs[id].tokens;
  }

  Tokens Fresh(int length) const { return Text(1000 + next_, length); }

  Scheduler scheduler;
  std::map<SequenceId, FakeOutput> outputs;
  int most_used = 0;

 private:
  FakePipeline pipeline_;
  std::map<SequenceId, FakeOutput> expected_;
  SequenceId next_ = 0;
};

TEST(CacheLayoutTest, CountsWindowsAndState) {
  // A window of 1,024 lies across 65 pages.
  EXPECT_EQ(kGemma.PagesAt(32768), 2048 + 6 * 65);
  EXPECT_EQ(kGemma.PagesAt(17), 7 * 2);
  EXPECT_EQ(kHybrid.PagesAt(160), 110);
  EXPECT_EQ(kGemma.LongestIn(2048 + 6 * 65), 32768);
  EXPECT_EQ(kHybrid.LongestIn(100), 0);
  EXPECT_EQ(kWindowOnly.LongestIn(32), 512);
  EXPECT_EQ(kWindowOnly.LongestIn(33), std::numeric_limits<int>::max());
}

// By the pipeline's depth.
class CacheTest : public testing::TestWithParam<int> {};

TEST_P(CacheTest, ALongSequenceInGemmasShapeHoldsAQuarterOfItsPages) {
  constexpr int kLength = 32768;
  Server server(Options(kGemma, 20000, kLength), GetParam());
  server.Ask(Text(1, kLength - 20), 20);
  EXPECT_LE(server.most_used, 7 * kLength / kPageTokens / 4);
}

TEST_P(CacheTest, TheLeastPoolRunsAWholeContext) {
  for (const CacheLayout& layout : {kHybrid, kGemma, kWindowOnly, kBoth}) {
    Server server(Options(layout, static_cast<int>(layout.LeastPagesFor(2000)), 2000), GetParam());
    EXPECT_EQ(server.Ask(Text(1, 1900), 100).computed, 1999);
    server.Ask(Text(1, 1950), 50);  // It may start from what is cached.
    EXPECT_EQ(server.scheduler.stats().preemptions, 0);
  }
}

// The reply outlasts every window, and the traffic beside it takes several times the whole pool.
TEST_P(CacheTest, ASecondTurnInAFullPoolComputesLittleMoreThanItsNewTokens) {
  for (const CacheLayout& layout : {kHybrid, kGemma, kWindowOnly, kBoth}) {
    for (const int length : {4003, 4009}) {
      const int pages = 3 * static_cast<int>(layout.PagesAt(5200) + layout.PagesAt(500)) + 300;
      Server server(Options(layout, pages, 6000), GetParam());
      SCOPED_TRACE(testing::Message() << pages << " pages, " << length << " tokens");
      server.Fill();
      const Tokens prompt = Text(1, length);
      const Tokens reply = server.AskInTraffic(prompt, 1200);
      const Tokens question = Text(2, 50);
      // After a stop string, and with a template that rewrites the prompt's end and the reply.
      EXPECT_LE(server.Ask(prompt + Cut(reply, 12) + question).computed, 50 + 80);
      EXPECT_LE(server.Ask(Cut(prompt, 5) + question).computed, 50 + 24);
      EXPECT_LE(server.Ask(prompt + reply + question).computed, 50 + 80);
    }
  }
}

TEST_P(CacheTest, ASecondQuestionInAFullPoolHitsTheDocument) {
  for (const CacheLayout& layout : {kHybrid, kGemma, kWindowOnly, kBoth}) {
    Server server(Options(layout, 1500, 4000), GetParam());
    server.Fill();
    server.Ask(Text(1, 3500) + Text(2, 150), 20);
    server.Ask(server.Fresh(600));
    EXPECT_LE(server.Ask(Text(1, 3500) + Text(3, 150)).computed, 256 + 24);
  }
}

TEST_P(CacheTest, ShortRequestsDoNotFlushAFullPool) {
  Server server(Options(kHybrid, 1000, 1024), GetParam());
  server.Fill();
  server.Ask(Text(1, 1000));
  for (int request = 0; request < 50; ++request) server.Ask(server.Fresh(24), 60);
  EXPECT_EQ(server.Ask(Text(1, 1000)).computed, 8);
}

TEST_P(CacheTest, TheOldTurnsOfAChatDoNotFlushAFullPool) {
  Server server(Options(kHybrid, 1000, 4000), GetParam());
  server.Fill();
  server.Ask(Text(1, 500));
  Tokens chat;
  for (int turn = 0; turn < 15; ++turn) {
    chat = chat + Text(2 + turn, 200);
    EXPECT_LE(server.Ask(chat).computed, 200 + 24);
  }
  EXPECT_EQ(server.Ask(Text(1, 500)).computed, 20);
}

TEST_P(CacheTest, HeadroomAvoidsPreemptionUnlessRepliesAreLong) {
  for (const int max_tokens : {250, 900}) {
    // Four prompts fit, but only three replies of 250 tokens.
    Server server(Options(kHybrid, 440, 1024), GetParam());
    std::vector<SequenceSpec> specs(4, {.max_tokens = max_tokens});
    for (int seed = 0; SequenceSpec & spec : specs) spec.prompt = Text(seed++, 100);
    server.Run(specs);
    EXPECT_EQ(server.scheduler.stats().preemptions > 0, max_tokens == 900);
  }
}

TEST_P(CacheTest, SixteenRequestsComputeOnePrefixOnce) {
  for (const CacheLayout& layout : {kHybrid, kGemma, kWindowOnly, kBoth}) {
    for (const int slots : {1, 16}) {
      SchedulerOptions options = Options(layout);
      options.limits.sequences = slots;
      std::vector<SequenceSpec> specs;
      int own_tokens = 0;
      for (int request = 0; request < 16; ++request) {
        const Tokens own = Text(2 + request, 20 + request * 37 % 300);
        own_tokens += static_cast<int>(own.size());
        specs.push_back({.prompt = Text(1, 5008) + own, .max_tokens = 1});
      }
      EXPECT_EQ(Server(options, GetParam()).Run(specs).computed, 5008 + own_tokens);
    }
  }
}

TEST_P(CacheTest, ChoicesShareTheirPromptUpToItsLastSnapshot) {
  std::vector<SequenceSpec> specs(8, {.prompt = Text(1, 1000), .max_tokens = 1});
  for (int choice = 0; SequenceSpec & spec : specs) spec.choice = choice++;
  EXPECT_EQ(Server(Options(kHybrid), GetParam()).Run(specs).computed, 992 + 8 * 8);
}

TEST_P(CacheTest, ALateRequestWaitsForTheOneThatIsAhead) {
  Server server(Options(kHybrid), GetParam());
  server.Send({.prompt = Text(1, 3008) + Text(2, 2000), .max_tokens = 1});
  for (int step = 0; step < 3; ++step) server.Step();
  server.Run({{.prompt = Text(1, 3008) + Text(3, 30), .max_tokens = 1, .priority = -1}});
  EXPECT_EQ(server.scheduler.stats().computed_tokens, 3008 + 2000 + 30);
}

TEST_P(CacheTest, ARequestThatPartsFromCachedPagesLeavesASnapshotThere) {
  Server server(Options(kHybrid), GetParam());
  server.Ask(Text(1, 6000) + Text(2, 500));
  // They part too far from its end, so from the snapshot at an interval, and then from the one that
  // this leaves.
  EXPECT_EQ(server.Ask(Text(1, 6000) + Text(3, 500)).computed, 6500 - 4096);
  EXPECT_EQ(server.Ask(Text(1, 6000) + Text(4, 500)).computed, 500);
}

TEST_P(CacheTest, ALongReplyKeepsOneRollingSnapshot) {
  Server server(Options(kHybrid), GetParam());
  server.Ask(Text(1, 30), 1000);
  EXPECT_EQ(server.scheduler.stats().snapshots, 2);  // The other is at the prompt's end.
}

TEST_P(CacheTest, APausedSequenceGoesOnFromItsRollingSnapshot) {
  Server server(Options(kHybrid), GetParam());
  const SequenceId id = server.Send({.prompt = Text(1, 300), .max_tokens = 400});
  while (server.outputs[id].tokens.size() < 333) server.Step();
  server.scheduler.Vacate(id);
  server.Run({});
  EXPECT_LT(server.scheduler.stats().computed_tokens, 700 + 64);
}

TEST_P(CacheTest, AnEvictedSnapshotFreesAllOfItsPages) {
  Server server(Options(kHybrid, 211, 1024), GetParam());
  server.Ask(Text(1, 100));
  EXPECT_EQ(server.scheduler.stats().snapshots, 1);
  // Its own pages evict the first snapshot, which leaves just room for the second.
  server.Ask(Text(2, 170));
  EXPECT_EQ(server.scheduler.stats().snapshots, 1);
  EXPECT_EQ(server.Ask(Text(2, 170)).computed, 10);
  EXPECT_EQ(server.Ask(Text(1, 100)).computed, 100);
}

TEST_P(CacheTest, NoSnapshotCausesAPreemption) {
  // Four states and little else, so the snapshot that the choices share takes the room of one.
  Server server(Options(kHybrid, 440, 1024), GetParam());
  std::vector<SequenceSpec> specs(4, {.prompt = Text(1, 60), .max_tokens = 70});
  for (int choice = 0; SequenceSpec & spec : specs) spec.choice = choice++;
  EXPECT_LT(server.Run(specs).steps, 80);
  EXPECT_EQ(server.scheduler.stats().preemptions, 0);
}

TEST_P(CacheTest, ARequestWaitsRatherThanUseUpASnapshot) {
  Server server(Options(kHybrid, 250, 1024), GetParam());
  server.Ask(Text(1, 170));
  server.Send({.prompt = Text(2, 5), .max_tokens = 10});
  server.Ask(Text(1, 170));
  EXPECT_EQ(server.Ask(Text(1, 170)).computed, 10);
}

TEST_P(CacheTest, AFailedSequenceTakesItsSnapshotsAndWindowsWithIt) {
  for (const CacheLayout& layout : {kHybrid, kWindowOnly}) {
    Server server(Options(layout), GetParam());
    server.Ask(Text(1, 1000) + Text(2, 1000));
    server.Ask(Text(1, 1000) + Tokens{kNanToken} + Text(3, 100));
    EXPECT_EQ(server.scheduler.stats().non_finite_rows, 1);
    // Its last window and its snapshot came from pages that are now in doubt.
    EXPECT_EQ(server.Ask(Text(1, 1000) + Text(2, 1000)).computed, 2000);
    EXPECT_EQ(server.Ask(Text(1, 1000) + Text(2, 1000)).computed, 16);
  }
}

TEST_P(CacheTest, TheDeadPagesOfALongPromptDoNotFlushTheCache) {
  // The long prompt goes through 7,000 pages.
  Server server(Options(kGemma, 3000), GetParam());
  server.Ask(Text(1, 1000));
  server.Ask(Text(2, 16000));
  EXPECT_EQ(server.Ask(Text(1, 1000)).computed, 8);
  EXPECT_EQ(server.Ask(Cut(Text(2, 16000), 5) + Text(3, 5)).computed, 16);
}

TEST_P(CacheTest, AdmissionCountsOnlyTheWindow) {
  Server server(Options(kWindowOnly, 4 * 34), GetParam());
  for (int request = 0; request < 4; ++request) {
    server.Send({.prompt = Text(request, 3000), .max_tokens = 50});
  }
  server.Step();
  EXPECT_EQ(server.scheduler.stats().running, 4);
  server.Run({});
  EXPECT_EQ(server.scheduler.stats().preemptions, 0);
}

INSTANTIATE_TEST_SUITE_P(Depth, CacheTest, testing::Values(1, 2));

}  // namespace
}  // namespace weft
