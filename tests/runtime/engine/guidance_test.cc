// Constrained sequences: their masks, their guesses, and the threads that work those out.
#include <gtest/gtest.h>

#include <memory>
#include <vector>

#include "runtime/engine/engine.h"
#include "tests/runtime/engine/drive.h"
#include "tests/runtime/engine/fake_matcher.h"
#include "tests/runtime/engine/fake_model.h"
#include "tests/support/signal.h"

namespace weft {
namespace {

const SchedulerOptions kOptions = {.limits = {.tokens = 32, .sequences = 4, .context = 256},
                                   .pages = 64,
                                   .draft_tokens = 8,
                                   .cheap_rows = 8,
                                   .vocabulary = kFakeVocabulary};

SequenceSpec Constrained(MatcherSource matcher) {
  return {
      .prompt = std::vector<int32_t>{1, 2, 3}, .max_tokens = 100, .matcher = std::move(matcher)};
}

// Gives the last event.
SequenceEvent RunAlone(Scheduler& scheduler, const SequenceSpec& spec, FakeOutput& output) {
  FakePipeline pipeline(kOptions.limits, kOptions.pages, 2);
  scheduler.Add(0, spec, {});
  std::vector<SequenceEvent> events;
  while (events.empty() || !events.back().is_last()) {
    events = Drive(scheduler, pipeline);
    std::vector<MaskOrder> orders;
    scheduler.TakeMaskOrders(orders);
    for (const MaskOrder& order : orders) {
      scheduler.Steer(order.sequence, order.guide.lock()->Answer(order.question), events);
    }
    for (const SequenceEvent& event : events) output.Add(event);
  }
  return events.back();
}

TEST(GuidanceTest, ForcedTextTakesFewSteps) {
  const SequenceSpec spec = Constrained(FakeMatcher::Source({.forced_tenths = 10}));
  Scheduler scheduler(kOptions);
  FakeOutput output;
  RunAlone(scheduler, spec, output);
  EXPECT_EQ(output, RunFakeModelAlone(spec));
  // A step for the prompt, which waits for no mask, and then eight tokens in each.
  EXPECT_EQ(scheduler.stats().steps, 1 + 13);
}

TEST(GuidanceTest, AConstraintWithNoWayOnEndsItsSequence) {
  Scheduler scheduler(kOptions);
  FakeOutput output;
  const SequenceEvent last =
      RunAlone(scheduler, Constrained(FakeMatcher::Source({.dead_end = 5})), output);
  EXPECT_EQ(last.kind, SequenceEvent::Kind::kStuck);
  EXPECT_EQ(output.tokens.size(), 5);
  EXPECT_EQ(scheduler.stats().used_pages, 0);
}

TEST(GuidanceTest, AReplyThatCanOnlyEndDoesSoBeforeMinTokens) {
  SequenceSpec spec = Constrained(FakeMatcher::Source({.forced_tenths = 10}));
  const std::vector<int32_t> forced = RunFakeModelAlone(spec).tokens;
  spec.stop_tokens = {forced[0]};
  spec.min_tokens = 10;
  Scheduler scheduler(kOptions);
  FakeOutput output;
  EXPECT_EQ(RunAlone(scheduler, spec, output).finish, FinishReason::kStop);
  EXPECT_EQ(output.tokens, std::vector{forced[0]});
}

class Reader {
 public:
  Reader(Engine& engine, const SequenceSpec& spec) : id_(engine.Submit({spec}, outbox_).value()) {}
  ~Reader() { outbox_->StopWaking(); }

  SequenceId id() const { return id_; }

  FakeOutput ReadAll() {
    FakeOutput output;
    for (Outbox::Contents taken; output.finish == FinishReason::kNotFinished;) {
      woken_.Await();
      outbox_->Take(taken);
      for (const SequenceEvent& event : taken.events) output.Add(event);
    }
    return output;
  }

 private:
  Signal woken_;
  std::shared_ptr<Outbox> outbox_ = std::make_shared<Outbox>([this] { woken_.Post(); });
  SequenceId id_;
};

TEST(GuidanceTest, AnEndlessMaskIsGivenUpWithItsSequenceOrTheEngine) {
  Signal entered;
  Signal left;
  const MatcherSource endless = [&] {
    entered.Post();
    absl::Status status;
    while (status.ok()) status = FairThreads::Yield();
    EXPECT_EQ(status.code(), absl::StatusCode::kCancelled);
    left.Post();
    return FakeMatcher::Source({})();
  };
  FakePipeline pipeline(kOptions.limits, kOptions.pages, 1);
  Engine engine(pipeline, {kOptions, 16, 1000, std::chrono::minutes(10)}, [] { return ""; });
  const Reader abandoned(engine, Constrained(endless));
  const Reader last(engine, Constrained(endless));
  entered.Await();
  entered.Await();
  engine.Cancel(abandoned.id());
  left.Await();
  engine.Shutdown();
  left.Await();
}

TEST(GuidanceTest, AMatcherThatHangsDelaysOnlyItsOwnRequest) {
  for (const int depth : {1, 2}) {
    Signal entered;
    Signal released;
    const MatcherSource hanging = [&] {
      entered.Post();
      released.Await();
      return FakeMatcher::Source({})();
    };
    FakePipeline pipeline(kOptions.limits, kOptions.pages, depth);
    Engine engine(pipeline, {kOptions, 16, 1000, std::chrono::minutes(10)}, [] { return ""; });
    Reader slow(engine, Constrained(hanging));
    const Reader abandoned(engine, Constrained(hanging));
    entered.Await();
    entered.Await();
    engine.Cancel(abandoned.id());

    const SequenceSpec usual = Constrained(FakeMatcher::Source({}));
    for (const SequenceSpec& spec : {usual, Constrained({})}) {
      EXPECT_EQ(Reader(engine, spec).ReadAll(), RunFakeModelAlone(spec));
    }
    released.Post();
    released.Post();
    EXPECT_EQ(slow.ReadAll(), RunFakeModelAlone(usual));
  }
}

}  // namespace
}  // namespace weft
