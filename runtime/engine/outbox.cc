#include "runtime/engine/outbox.h"

namespace weft {

bool Outbox::PauseIfFull() {
  const std::lock_guard lock(mutex_);
  if (contents_.events.size() < kCapacity && unread_->count < UnreadEvents::kCapacity) return false;
  contents_.paused = true;
  has_news_ = true;
  return true;
}

void Outbox::Put(const SequenceEvent& event, Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  if (event.kind == SequenceEvent::Kind::kStarted) {
    if (!times_.started) times_.started = now;
    return;
  }
  if (event.kind == SequenceEvent::Kind::kSampled && !times_.first_token) times_.first_token = now;
  contents_.events.push_back(event);
  ++unread_->count;
  has_news_ = true;
}

void Outbox::Fail(absl::Status error) {
  const std::lock_guard lock(mutex_);
  contents_.error = std::move(error);
  has_news_ = true;
}

void Outbox::WakeIfNews() {
  {
    const std::lock_guard lock(mutex_);
    if (!std::exchange(has_news_, false)) return;
  }
  const std::lock_guard lock(wake_mutex_);
  if (wake_) wake_();
}

void Outbox::Take(Contents& contents) {
  contents.events.clear();
  contents.paused = false;
  const std::lock_guard lock(mutex_);
  std::swap(contents, contents_);
  unread_->count -= contents.events.size();
}

Outbox::Times Outbox::times() const {
  const std::lock_guard lock(mutex_);
  return times_;
}

void Outbox::StopWaking() {
  const std::lock_guard lock(wake_mutex_);
  wake_ = nullptr;
}

}  // namespace weft
