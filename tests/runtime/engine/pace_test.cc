// The engine on devices of made-up speeds, timed by a clock that only their steps move.
#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <memory>
#include <queue>
#include <vector>

#include "runtime/engine/engine.h"
#include "tests/runtime/engine/fake_model.h"
#include "tests/support/random.h"
#include "tests/support/signal.h"

namespace weft {
namespace {

struct Speed {
  double step_seconds = 0;
  double row_seconds = 0;
  double doubling_depth = 0;  // Where attention doubles a row's time.
  double noise = 0;           // Each step is slower by a random share of up to this.
};

constexpr Speed kOneThread = {.step_seconds = 0.02, .row_seconds = 0.005, .doubling_depth = 1200};
constexpr int kFullBatch = 512;
constexpr int kContext = 8192;

struct TimedStep {
  int rows = 0;
  double seconds = 0;
};

class TimedPipeline : public FakePipeline {
 public:
  TimedPipeline(const SchedulerOptions& options, int depth, const Speed& speed)
      : FakePipeline(options.limits, options.pages, depth), speed_(speed) {}

  void Submit(const Batch& batch) override {
    double seconds = speed_.step_seconds;
    for (const int position : batch.positions) {
      seconds += speed_.row_seconds * (1 + position / speed_.doubling_depth);
    }
    seconds *= 1 + speed_.noise * random_.Below(100) / 100;
    submitted_.push({static_cast<int>(batch.tokens.size()), seconds});
    FakePipeline::Submit(batch);
  }

  std::optional<std::span<const SampleResult>> Wait() override {
    steps.push_back(submitted_.front());
    submitted_.pop();
    now += std::chrono::round<Outbox::Clock::duration>(Seconds(steps.back().seconds));
    if (steps.size() == 1) during_first_step();
    return FakePipeline::Wait();
  }

  Engine::TimePoint now;
  std::vector<TimedStep> steps;
  std::function<void()> during_first_step;

 private:
  Speed speed_;
  Random random_{1};
  std::queue<TimedStep> submitted_;
};

struct Scene {
  Speed speed = kOneThread;
  int streams = 1;
  std::vector<int> prompt_lengths = {1500};
  bool fill_batches = false;
};

class PaceTest : public testing::TestWithParam<int> {
 protected:
  // On an engine that has just started, the prompts come one after another while the streams run.
  // Checks their outputs, and gives the steps that had more rows than the streams'.
  static std::vector<TimedStep> Play(const Scene& scene) {
    const SchedulerOptions options{.limits = {kFullBatch, /*sequences=*/64, kContext},
                                   .pages = 4096,
                                   .cheap_rows = 8,
                                   .fill_batches = scene.fill_batches};
    TimedPipeline pipeline(options, GetParam(), scene.speed);
    Engine engine(
        pipeline, {options, /*max_queue=*/100, /*max_queue_tokens=*/100000}, [] { return ""; },
        [&] { return pipeline.now; });

    Random random(2);
    std::vector<SequenceSpec> prompts;
    for (const int length : scene.prompt_lengths) {
      std::vector<int32_t> prompt(length);
      for (int32_t& token : prompt) token = random.Below(kFakeVocabulary);
      prompts.push_back({.prompt = prompt, .max_tokens = 1});
    }

    // Both readers run on the engine's thread, so that every run has the same steps.
    Outbox::Contents taken;
    std::shared_ptr<Outbox> stream_outbox;
    stream_outbox = std::make_shared<Outbox>([&] { stream_outbox->Take(taken); });
    Signal done;
    size_t next = 0;
    std::shared_ptr<Outbox> outbox;
    const auto send_next = [&] {
      if (next == prompts.size()) return done.Post();
      EXPECT_TRUE(engine.Submit({prompts[next++]}, outbox).ok());
    };
    outbox = std::make_shared<Outbox>([&] {
      outbox->Take(taken);
      FakeOutput output;
      output.Add(taken.events.at(0));
      EXPECT_TRUE(output == RunFakeModelAlone(prompts[next - 1]));
      send_next();
    });
    pipeline.during_first_step = [&] {
      if (scene.streams > 0) send_next();
    };

    const std::vector<SequenceSpec> streams(scene.streams, {.prompt = {1}, .max_tokens = 4000});
    EXPECT_TRUE(engine.Submit(streams, stream_outbox).ok());
    if (streams.empty()) send_next();
    done.Await();
    engine.Shutdown();
    std::erase_if(pipeline.steps, [&](TimedStep step) { return step.rows <= scene.streams; });
    return pipeline.steps;
  }

  static double Longest(const std::vector<TimedStep>& steps) {
    return std::ranges::max(steps, {}, &TimedStep::seconds).seconds;
  }

  static double Mean(const std::vector<TimedStep>& steps) {
    double sum = 0;
    for (const TimedStep& step : steps) sum += step.seconds;
    return sum / static_cast<double>(steps.size());
  }
};

TEST_P(PaceTest, AStreamsGapStaysNearAQuarterOfASecondFromTheFirstPromptOn) {
  const std::vector<Scene> scenes = {
      {},
      {.streams = 16},
      {.prompt_lengths = {4000, 300, 1500}},  // The start of a prompt, after the depths of one.
      {.speed = {.step_seconds = 0.05, .row_seconds = 0.015, .doubling_depth = 10000}},
      {.speed = {.step_seconds = 0.01, .row_seconds = 0.0005, .doubling_depth = 256},
       .prompt_lengths = {6000, 1500}}};
  for (size_t index = 0; index < scenes.size(); ++index) {
    SCOPED_TRACE(index);
    const std::vector<TimedStep> steps = Play(scenes[index]);
    // A chunk is rounded to the nearest row, which takes at most 22 ms here.
    EXPECT_LT(Longest(steps), 0.25 + 0.022);
    // Ending with a page can halve a chunk, but no more.
    EXPECT_GT(Mean(steps), 0.25 / 2);
  }
}

TEST_P(PaceTest, NoiseLengthensAGapByNoMoreThanItsOwnShare) {
  Speed speed = kOneThread;
  speed.noise = 0.5;
  EXPECT_LT(Longest(Play({.speed = speed, .prompt_lengths = {1500, 1500}})), (0.25 + 0.022) * 1.5);
}

TEST_P(PaceTest, AFastDeviceSoonFillsItsBatches) {
  const std::vector<TimedStep> steps =
      Play({.speed = {.step_seconds = 0.005, .row_seconds = 2e-5, .doubling_depth = 10000},
            .prompt_lengths = {8000}});
  // The stream's row leaves 511 for the prompt, which makes 496 in whole pages.
  EXPECT_LE(steps.size(), CeilDiv(8000, 496) + GetParam());
}

TEST_P(PaceTest, APromptMovesOnADeviceThatCannotKeepThePace) {
  const std::vector<TimedStep> steps =
      Play({.speed = {.step_seconds = 0.4, .row_seconds = 0.05, .doubling_depth = 10000},
            .prompt_lengths = {400}});
  EXPECT_EQ(steps.size(), 400 / 8);
}

TEST_P(PaceTest, APromptAloneFillsItsBatches) {
  const std::vector<TimedStep> steps =
      Play({.speed = {.step_seconds = 0.02, .row_seconds = 0.001, .doubling_depth = 1200},
            .streams = 0,
            .prompt_lengths = {4096}});
  // At depth 2 the second chunk is cut before any step has been timed.
  EXPECT_EQ(steps.size(), 4096 / kFullBatch + GetParam() - 1);
}

TEST_P(PaceTest, APromptAloneTakesStepsOfSecondsAtAnyDepthAndNoLongerInAll) {
  const std::vector<TimedStep> steps = Play({.streams = 0, .prompt_lengths = {8000}});
  EXPECT_LT(Longest(steps), 5.1);  // A full batch at the end would take 19 s.
  EXPECT_LT(kOneThread.step_seconds / Mean(steps), 0.01);
}

TEST_P(PaceTest, AnExplicitBatchSizeIsFilledAndDepthMakesNoStepLonger) {
  const std::vector<TimedStep> steps = Play({.prompt_lengths = {6000}, .fill_batches = true});
  EXPECT_EQ(steps.front().rows, 1 + 496);
  EXPECT_EQ(Longest(steps), steps.front().seconds);
}

INSTANTIATE_TEST_SUITE_P(Depth, PaceTest, testing::Values(1, 2));

}  // namespace
}  // namespace weft
