#include "runtime/kv/recurrent_state.h"

#include <utility>

namespace weft {

void RecurrentState::Reserve() {
  if (PagesShort() > 0) next_ = cache_.Take(pages_);
}

int RecurrentState::PagesToKeepSnapshot() const {
  return next_ == kNone && PagesShort() == 0 && cache_.index().Contains(current_) ? pages_ : 0;
}

int RecurrentState::NextStop(const PrefixPath& path, int position, int end) const {
  for (int boundary = position / kPageTokens + 1; boundary * kPageTokens < end; ++boundary) {
    if (path.WantsSnapshot(boundary) && path[boundary].blocks[part_] == kNone) return boundary;
  }
  return 0;
}

// A batch has two stores: one for the first stop, and one for its end.
int RecurrentState::LimitEnd(const PrefixPath& path, int end) const {
  const int first = NextStop(path, position_, end);
  const int second = first > 0 ? NextStop(path, first * kPageTokens, end) : 0;
  return second > 0 ? second * kPageTokens : end;
}

void RecurrentState::AppendTo(Batch& batch, PrefixPath& path, int end) {
  if (PagesToKeepSnapshot() > 0) {
    if (has_room()) {
      next_ = cache_.Take(pages_);
    } else {
      cache_.Forget(current_);
    }
  }
  StateUse& use = batch.states.emplace_back();
  if (current_ != kNone) use.from = Name(current_, batch);
  if (const int stop = NextStop(path, position_, end); stop > 0 && has_room()) {
    snapshot_ = cache_.Take(pages_);
    path.AddSnapshot(stop, snapshot_);
    use.stores[0] = {Name(snapshot_, batch), stop * kPageTokens - position_};
  }
  use.stores[1] = {next_ == kNone ? use.from : Name(next_, batch), end - position_};
  position_ = end;
}

int32_t RecurrentState::Name(int32_t block, Batch& batch) const {
  const auto name = static_cast<int32_t>(batch.state_pages.size());
  cache_.pool().AppendPages(block, batch.state_pages);
  return name;
}

void RecurrentState::Release(int32_t block) {
  if (block == kNone) return;
  const Prefix* prefix = cache_.index().PrefixOf(block);
  cache_.Release(block, prefix != nullptr ? prefix->snapshot_worth : PagePool::Worth::kLittle);
}

void RecurrentState::Settle() {
  if (next_ != kNone) Release(std::exchange(current_, std::exchange(next_, kNone)));
  Release(std::exchange(snapshot_, kNone));
}

int RecurrentState::BoundaryOn(const PrefixPath& path) const {
  const int boundary = position_ / kPageTokens;
  return position_ % kPageTokens == 0 && boundary <= path.size() ? boundary : 0;
}

void RecurrentState::Publish(PrefixPath& path) {
  const int boundary = BoundaryOn(path);
  if (boundary == 0 || path[boundary].blocks[part_] != kNone) return;
  if (!cache_.index().Contains(current_)) path.AddSnapshot(boundary, current_);
}

void RecurrentState::Adopt(const PrefixPath& path, int boundary) {
  Release(std::exchange(current_, cache_.Share(path[boundary].blocks[part_])));
  position_ = boundary * kPageTokens;
}

void RecurrentState::Clear() {
  Settle();
  Release(std::exchange(current_, kNone));
  position_ = 0;
}

}  // namespace weft
