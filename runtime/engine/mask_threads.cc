#include "runtime/engine/mask_threads.h"

#include <chrono>
#include <utility>

namespace weft {
namespace {

// More than there may be processors, so that a few slow answers do not block the lane.
constexpr int kQuickThreads = 8;
// A usual mask takes a small fraction of this.
constexpr std::chrono::milliseconds kSlowAnswer{5};
// Of a guide's last few answers. Any mask can be slow the first time that it is needed.
constexpr size_t kMostSlowAnswers = 2;
// Such a thread gets about a tenth of a processor that another wants too.
constexpr int kSlowNiceness = 10;

Guidance Answer(const MaskOrder& order) {
  const std::shared_ptr<Guide> guide = order.guide.lock();
  if (!guide) return {};
  const auto began = ThreadTime();
  Guidance guidance = guide->Answer(order.question);
  Guide::Record& record = guide->record;
  record.last_cost = ThreadTime() - began;
  record.was_slow <<= 1;
  record.was_slow[0] = record.last_cost > kSlowAnswer * (1 + guidance.guesses.size());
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
  const Guide::Record record = guide ? guide->record : Guide::Record();
  const bool is_quick = guide && record.was_slow.count() <= kMostSlowAnswers;
  // Answer holds the guide, and so does its sequence until that ends.
  const auto objection = [weak] {
    return weak.use_count() > 1 ? absl::OkStatus() : absl::CancelledError();
  };
  FairThreads& lane = is_quick ? quick_ : slow_;
  lane.Post([this, order = std::move(order)] { deliver_(order.sequence, Answer(order)); },
            objection, record.last_cost);
  return is_quick;
}

}  // namespace weft
