#include "runtime/engine/engine.h"

#include <gtest/gtest.h>

#include <atomic>
#include <map>
#include <memory>
#include <thread>

#include "tests/runtime/engine/fake_model.h"
#include "tests/support/signal.h"

namespace weft {
namespace {

const EngineOptions kOptions = {
    .scheduler = {.limits = {.tokens = 32, .sequences = 4, .context = 2048}, .pages = 128},
    .max_queue = 16,
    .max_queue_tokens = 1000,
    .stall_timeout = std::chrono::minutes(10)};

// Ends a step only when the test lets it.
class GatedPipeline : public FakePipeline {
 public:
  explicit GatedPipeline(int depth)
      : FakePipeline(kOptions.scheduler.limits, kOptions.scheduler.pages, depth) {}

  std::optional<std::span<const SampleResult>> Wait() override {
    if (gated) {
      waiting.Post();
      gate.Await();
    }
    if (broken) return std::nullopt;
    return FakePipeline::Wait();
  }

  void Open() {
    gated = false;
    gate.Post();
  }

  std::atomic<bool> gated = false;
  std::atomic<bool> broken = false;
  Signal waiting;
  Signal gate;
};

struct Client {
  absl::StatusOr<SequenceId> Send(Engine& engine, const SequenceSpec& spec) {
    return SendList(engine, {spec});
  }

  absl::StatusOr<SequenceId> SendList(Engine& engine, const std::vector<SequenceSpec>& specs) {
    sent_to = &engine;
    unfinished = specs.size();
    absl::StatusOr<SequenceId> first = engine.Submit(specs, outbox);
    request = first.value_or(0);
    return first;
  }

  // Gives the first sequence's output.
  absl::StatusOr<FakeOutput> ReadAll() {
    Outbox::Contents taken;
    while (unfinished > 0) {
      woken.Await();
      outbox->Take(taken);
      if (!taken.error.ok()) return taken.error;
      if (taken.paused) sent_to->Unpause(request);
      for (const SequenceEvent& event : taken.events) {
        outputs[event.sequence].Add(event);
        if (event.is_last()) --unfinished;
      }
    }
    return outputs.begin()->second;
  }

  ~Client() { outbox->StopWaking(); }

  Engine* sent_to = nullptr;
  SequenceId request = 0;
  size_t unfinished = 0;
  std::map<SequenceId, FakeOutput> outputs;
  Signal woken;
  std::shared_ptr<Outbox> outbox = std::make_shared<Outbox>([this] { woken.Post(); });
};

SequenceSpec Spec(uint64_t seed) {
  return {.prompt = std::vector<int32_t>(20 + seed % 30, 3), .max_tokens = 60, .seed = seed};
}

class EngineTest : public testing::TestWithParam<int> {
 protected:
  GatedPipeline pipeline_{GetParam()};
  Engine engine_{pipeline_, kOptions, [] { return "a planted fault"; }};
};

TEST_P(EngineTest, ServesManyThreadsAtOnce) {
  std::vector<std::jthread> threads(8);
  for (size_t thread = 0; thread < threads.size(); ++thread) {
    threads[thread] = std::jthread([this, thread] {
      for (uint64_t seed = thread * 5; seed < thread * 5 + 5; ++seed) {
        Client client;
        ASSERT_TRUE(client.Send(engine_, Spec(seed)).ok());
        EXPECT_TRUE(client.ReadAll().value() == RunFakeModelAlone(Spec(seed)));
      }
    });
  }
  threads.clear();
  EXPECT_EQ(engine_.stats().used_pages, 0);
}

TEST_P(EngineTest, CancellingFreesPagesWithinAStep) {
  pipeline_.gated = true;
  Client cancelled;
  Client other;
  const SequenceId id = cancelled.Send(engine_, Spec(0)).value();
  pipeline_.waiting.Await();
  EXPECT_EQ(engine_.stats().used_pages, 2);

  engine_.Cancel(id);
  ASSERT_TRUE(other.Send(engine_, {.prompt = {1}, .max_tokens = 4}).ok());
  pipeline_.gate.Post();
  pipeline_.waiting.Await();
  EXPECT_EQ(engine_.stats().used_pages, 1);
  pipeline_.Open();
  EXPECT_TRUE(other.ReadAll().ok());
}

TEST_P(EngineTest, RefusesWhatTheQueueCannotHold) {
  pipeline_.gated = true;
  Client running;
  ASSERT_TRUE(running.Send(engine_, Spec(0)).ok());
  pipeline_.waiting.Await();
  std::vector<Client> queued(kOptions.max_queue);
  for (Client& client : queued) EXPECT_TRUE(client.Send(engine_, Spec(1)).ok());
  EXPECT_EQ(engine_.stats().waiting, kOptions.max_queue);
  EXPECT_TRUE(absl::IsResourceExhausted(Client().Send(engine_, Spec(2)).status()));

  pipeline_.Open();
  for (Client& client : queued) EXPECT_TRUE(client.ReadAll().ok());
}

TEST_P(EngineTest, RefusesMoreTokensThanTheQueueCanHold) {
  pipeline_.gated = true;
  Client running;
  ASSERT_TRUE(running.Send(engine_, Spec(0)).ok());
  pipeline_.waiting.Await();
  Client queued;
  ASSERT_TRUE(queued.Send(engine_, {.prompt = std::vector(1000, 1), .max_tokens = 1}).ok());
  EXPECT_TRUE(absl::IsResourceExhausted(Client().Send(engine_, Spec(2)).status()));

  pipeline_.Open();
  EXPECT_TRUE(queued.ReadAll().ok());
  EXPECT_TRUE(Client().Send(engine_, Spec(2)).ok());
}

TEST_P(EngineTest, AReaderThatStopsPausesOnlyItsOwnRequest) {
  const SequenceSpec spec = {.prompt = {1}, .max_tokens = Outbox::kCapacity + 50};
  Client slow;
  ASSERT_TRUE(slow.Send(engine_, spec).ok());
  while (engine_.stats().paused == 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  EXPECT_EQ(engine_.stats().used_pages, 0);

  Client other;
  ASSERT_TRUE(other.Send(engine_, Spec(1)).ok());
  EXPECT_TRUE(other.ReadAll().ok());
  EXPECT_EQ(engine_.stats().paused, 1);
  EXPECT_TRUE(slow.ReadAll().value() == RunFakeModelAlone(spec));
}

// Far more sequences and tokens than the queue's limits, and more output than an outbox holds.
std::vector<SequenceSpec> LongList() {
  std::vector<SequenceSpec> specs(100);
  for (size_t index = 0; index < specs.size(); ++index) specs[index] = Spec(index);
  return specs;
}

TEST_P(EngineTest, AListIsAdmittedOrRefusedWhole) {
  pipeline_.gated = true;
  Client admitted;
  ASSERT_TRUE(admitted.SendList(engine_, LongList()).ok());
  pipeline_.waiting.Await();
  const EngineStats before = engine_.stats();
  EXPECT_EQ(before.running + before.waiting, 100);
  EXPECT_TRUE(absl::IsResourceExhausted(Client().SendList(engine_, LongList()).status()));
  EXPECT_EQ(engine_.stats().waiting, before.waiting);

  pipeline_.Open();
  EXPECT_TRUE(admitted.ReadAll().ok());
}

TEST_P(EngineTest, AListIsPausedAsAWhole) {
  const std::vector<SequenceSpec> specs = LongList();
  Client slow;
  const SequenceId first = slow.SendList(engine_, specs).value();
  while (engine_.stats().paused == 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  const EngineStats stats = engine_.stats();
  EXPECT_EQ(stats.running + stats.waiting, 0);
  EXPECT_EQ(stats.used_pages, 0);

  Client other;
  ASSERT_TRUE(other.Send(engine_, Spec(1)).ok());
  EXPECT_TRUE(other.ReadAll().ok());
  ASSERT_TRUE(slow.ReadAll().ok());
  for (size_t index = 0; index < specs.size(); ++index) {
    EXPECT_TRUE(slow.outputs.at(first + index) == RunFakeModelAlone(specs[index]));
  }
}

TEST_P(EngineTest, ANanEndsItsOwnSequenceAndIsCounted) {
  Client failing;
  Client other;
  ASSERT_TRUE(failing.Send(engine_, {.prompt = {3, kNanToken, 3}, .max_tokens = 60}).ok());
  ASSERT_TRUE(other.Send(engine_, Spec(0)).ok());
  EXPECT_TRUE(failing.ReadAll().value() == FakeOutput{});
  EXPECT_TRUE(other.ReadAll().value() == RunFakeModelAlone(Spec(0)));
  EXPECT_EQ(engine_.stats().non_finite_rows, 1);
  EXPECT_TRUE(engine_.health(Outbox::Clock::now()).ok());
}

TEST_P(EngineTest, OnlyAStepThatDoesNotEndIsAStall) {
  const auto much_later = Outbox::Clock::now() + std::chrono::hours(1);
  EXPECT_TRUE(engine_.health(much_later).ok());
  pipeline_.gated = true;
  Client client;
  ASSERT_TRUE(client.Send(engine_, Spec(0)).ok());
  pipeline_.waiting.Await();
  EXPECT_TRUE(engine_.health(Outbox::Clock::now()).ok());
  EXPECT_EQ(engine_.health(much_later), absl::UnavailableError("no step has ended for 600 s"));
  pipeline_.Open();
}

TEST_P(EngineTest, DeviceFaultFailsRequestsAndHealth) {
  pipeline_.broken = true;
  Client client;
  ASSERT_TRUE(client.Send(engine_, Spec(0)).ok());
  const absl::Status expected = absl::UnavailableError("the device failed: a planted fault");
  EXPECT_EQ(client.ReadAll().status(), expected);
  EXPECT_EQ(engine_.health(Outbox::Clock::now()), expected);
  EXPECT_EQ(Client().Send(engine_, Spec(1)).status(), expected);
}

TEST_P(EngineTest, ShutdownEndsWhatIsLeft) {
  pipeline_.gated = true;
  Client client;
  ASSERT_TRUE(client.Send(engine_, Spec(0)).ok());
  pipeline_.waiting.Await();
  const std::jthread stopper([this] { engine_.Shutdown(); });
  while (engine_.Submit({}, nullptr).ok()) std::this_thread::yield();
  pipeline_.Open();
  EXPECT_TRUE(absl::IsUnavailable(client.ReadAll().status()));
  EXPECT_TRUE(engine_.health(Outbox::Clock::now()).ok());
  EXPECT_EQ(engine_.stats().used_pages, 0);
}

INSTANTIATE_TEST_SUITE_P(Depth, EngineTest, testing::Values(1, 2));

}  // namespace
}  // namespace weft
