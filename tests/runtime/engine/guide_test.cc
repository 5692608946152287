// What becomes of a guide whose matcher is slow, or fails.
#include "runtime/engine/guide.h"

#include <gtest/gtest.h>

#include <chrono>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "runtime/engine/mask_threads.h"
#include "tests/support/signal.h"

namespace weft {
namespace {

constexpr int kVocabulary = 32;

// Forces the tokens 0, 1, 2 and so on. It calls `before_mask` with the token that is next, and is
// broken for good if that stops the task.
class Counter final : public Matcher {
 public:
  using Hook = std::function<void(int)>;

  explicit Counter(Hook before_mask) : before_mask_(std::move(before_mask)) {}

  void FillMask(std::span<uint32_t> mask) override {
    before_mask_(next_);
    is_broken_ = is_broken_ || !FairThreads::Stopped().ok();
    mask[0] = is_broken_ ? 0 : 1U << next_;
  }
  bool Accept(int32_t token) override {
    if (is_broken_ || token != next_) return false;
    ++next_;
    return true;
  }
  void Rollback(int count) override { next_ -= count; }
  std::vector<int32_t> ForcedTokens(int /*most*/) override { return {next_, next_ + 1, next_ + 2}; }

 private:
  const Hook before_mask_;
  int next_ = 0;
  bool is_broken_ = false;
};

class GuideTest : public testing::Test {
 protected:
  void Start(const Counter::Hook& hook) {
    const SequenceSpec spec = {.matcher = [hook] { return std::make_unique<Counter>(hook); }};
    guide_ = std::make_shared<Guide>(spec, kVocabulary);
  }

  // Whether the answer was expected soon.
  bool Ask(std::vector<int32_t> new_tokens, int most_guesses = 3) {
    const bool is_quick = threads_.Order(
        {0, guide_, {.new_tokens = std::move(new_tokens), .most_guesses = most_guesses}});
    answered_.Await();
    return is_quick;
  }

  Guidance answer_;

 private:
  std::shared_ptr<Guide> guide_;
  Signal answered_;
  MaskThreads threads_{[this](SequenceId /*sequence*/, Guidance guidance) {
    answer_ = std::move(guidance);
    answered_.Post();
  }};
};

TEST_F(GuideTest, AFailureInAGuessComesOnlyWhenTheReplyGetsThere) {
  Start([](int next) {
    if (next == 4) FairThreads::Stop(absl::InvalidArgumentError("too costly"));
  });
  Ask({});
  EXPECT_EQ(answer_.guesses, (std::vector{0, 1, 2}));
  for (const std::vector<int32_t>& tokens : {std::vector{0, 1}, std::vector{2}}) {
    Ask(tokens);
    EXPECT_EQ(answer_.failure, absl::OkStatus());
    EXPECT_EQ(answer_.masks, std::vector{2U << tokens.back()});
    EXPECT_TRUE(answer_.guesses.empty());
  }
  Ask({3});
  EXPECT_EQ(answer_.failure, absl::InvalidArgumentError("too costly"));
  EXPECT_TRUE(answer_.masks.empty());
}

TEST_F(GuideTest, GuessingEndsOnceTheAnswerHasUsedItsSlice) {
  Start([](int next) {
    while (next == 1 && !FairThreads::HasSteppedAside()) ASSERT_TRUE(FairThreads::Yield().ok());
  });
  Ask({});
  EXPECT_EQ(answer_.guesses, std::vector{0});
  Ask({0, 1});
  EXPECT_EQ(answer_.guesses, (std::vector{2, 3, 4}));
}

TEST_F(GuideTest, OnlyItsThirdSlowAnswerSendsAGuideToTheSlowLane) {
  Start([](int /*next*/) {
    const auto end = ThreadTime() + std::chrono::milliseconds(6);
    while (ThreadTime() < end) {
    }
  });
  for (const bool is_quick : {true, true, true, false}) EXPECT_EQ(Ask({}, 0), is_quick);
}

}  // namespace
}  // namespace weft
