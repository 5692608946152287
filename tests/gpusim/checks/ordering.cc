#include "tests/gpusim/checks/ordering.h"

namespace weft::gpusim {
namespace {

void Advance(Ordering::Clock& clock, const Ordering::Clock& other) {
  for (size_t i = 0; i < clock.size(); ++i) clock[i] = std::max(clock[i], other[i]);
}

}  // namespace

void Ordering::View::Join(const View& other) {
  Advance(warps, other.warps);
  std::erase_if(lanes, [&](const Moment& known) { return known.time <= warps[known.warp]; });
  for (const Moment& known : other.lanes) Add(known);
}

void Ordering::View::Add(const Moment& known) {
  if (known.time <= warps[known.warp]) return;
  if (known.lanes == kAllLanes) {
    warps[known.warp] = known.time;
    return;
  }
  for (Moment& old : lanes) {
    if (old.warp != known.warp || old.lanes != known.lanes) continue;
    old.time = std::max(old.time, known.time);
    return;
  }
  lanes.push_back(known);
}

Mask Ordering::View::UnknownLanes(const Moment& moment) const {
  if (moment.time < warps[moment.warp]) return 0;
  Mask unknown = moment.lanes;
  for (const Moment& known : lanes) {
    if (known.warp == moment.warp && moment.time < known.time) unknown &= ~known.lanes;
  }
  return unknown;
}

Mask Ordering::UnorderedByLane(const Moment& moment, Thread thread) const {
  Mask unordered = warp_views_[thread.warp].UnknownLanes(moment);
  const Unshared& unshared = unshared_[thread.warp];
  if (unshared.lanes & Bit(thread.lane)) unordered &= unshared.view.UnknownLanes(moment);
  if (moment.warp != thread.warp) return unordered;
  unordered &= ~Bit(thread.lane);
  ForEachLane(unordered, [&](int lane) {
    if (moment.time < lane_views_[thread.index()][lane]) unordered &= ~Bit(lane);
  });
  return unordered;
}

void Ordering::AddKnowledge(int warp, Mask lanes, View& into) const {
  into.Join(warp_views_[warp]);
  if (unshared_[warp].lanes & lanes) into.Join(unshared_[warp].view);
  if (lanes == kAllLanes) return;
  ForEachLane(lanes, [&](int lane) {
    const Clock& clock = lane_views_[warp * kLanes + lane];
    ForEachLane(~lanes, [&](int other) { into.Add({clock[other], Bit(other), warp}); });
  });
}

Ordering::View Ordering::ViewOf(int warp, Mask lanes) const {
  View view;
  view.warps.fill(floor_);
  AddKnowledge(warp, lanes, view);
  return view;
}

void Ordering::SyncWarp(int warp) {
  warp_views_[warp].warps[warp] = ++now_;
  if (unshared_[warp].lanes == 0) return;
  warp_views_[warp].Join(unshared_[warp].view);
  unshared_[warp].lanes = 0;
}

void Ordering::SyncLanes(int warp, Mask lanes) {
  Clock joined = {};
  ++now_;
  ForEachLane(lanes, [&](int lane) {
    Advance(joined, lane_views_[warp * kLanes + lane]);
    joined[lane] = now_;
  });
  ForEachLane(lanes, [&](int lane) { lane_views_[warp * kLanes + lane] = joined; });
  if (unshared_[warp].lanes & lanes) unshared_[warp].lanes |= lanes;
}

void Ordering::Release(int warp, Mask lanes, View& barrier) {
  AddKnowledge(warp, lanes, barrier);
  barrier.Add(Tick(warp, lanes));
}

// The lanes of a warp that acquire on their own are taken to learn from each other.
void Ordering::Acquire(int warp, Mask lanes, const View& barrier) {
  if (lanes == kAllLanes) return warp_views_[warp].Join(barrier);
  Unshared& unshared = unshared_[warp];
  unshared.view.Join(barrier);
  unshared.lanes = lanes | (unshared.time < floor_ ? 0 : unshared.lanes);
  unshared.time = now_;
}

}  // namespace weft::gpusim
