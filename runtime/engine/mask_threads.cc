#include "runtime/engine/mask_threads.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace weft {
namespace {

// More than there may be processors, so that a guide's first slow answer does not block the lane.
constexpr int kQuickThreads = 8;
// A usual mask takes a small fraction of this.
constexpr std::chrono::milliseconds kSlowAnswer{5};
// A guide is quick again once about this many answers in a row have been.
constexpr int kProbation = 8;
// Such a thread gets about a tenth of a processor that another wants too.
constexpr int kSlowNiceness = 10;

Guidance Answer(const MaskOrder& order) {
  const std::shared_ptr<Guide> guide = order.guide.lock();
  if (!guide) return {};
  const auto began = ThreadTime();
  Guidance guidance = guide->Answer(order.question);
  const bool was_slow = ThreadTime() - began > kSlowAnswer * (1 + guidance.guesses.size());
  guide->probation = was_slow ? kProbation : std::max(0, guide->probation - 1);
  // What it had found by then must not be used, or a clock would decide a token.
  if (!FairThreads::Stopped().ok()) return {.failure = FairThreads::Stopped()};
  return guidance;
}

}  // namespace

MaskThreads::MaskThreads(Delivery deliver)
    : deliver_(std::move(deliver)),
      quick_({.threads = kQuickThreads}),
      slow_({.threads = FairThreads::UsualThreadsAside(), .niceness = kSlowNiceness}) {}

MaskThreads::~MaskThreads() {
  for (FairThreads* lane : {&quick_, &slow_}) lane->Interrupt(absl::CancelledError());
}

bool MaskThreads::Order(MaskOrder order) {
  const std::weak_ptr<Guide> weak = order.guide;
  const std::shared_ptr<Guide> guide = weak.lock();
  const bool is_quick = guide && guide->probation == 0;
  // Answer holds the guide, and so does its sequence until that ends.
  const auto objection = [weak] {
    return weak.use_count() > 1 ? absl::OkStatus() : absl::CancelledError();
  };
  FairThreads& lane = is_quick ? quick_ : slow_;
  lane.Post([this, order = std::move(order)] { deliver_(order.sequence, Answer(order)); },
            objection);
  return is_quick;
}

}  // namespace weft
