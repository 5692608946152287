// Which accesses of a block's threads are ordered by barriers and warp synchronizations. One clock
// ticks at each of those, and never goes back, not even for a new block.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "tests/gpusim/exec/lanes.h"

namespace weft::gpusim {

using Time = uint64_t;

struct Thread {
  int warp = 0;
  int lane = 0;

  int index() const { return warp * kLanes + lane; }
};

// Something that some lanes of a warp did.
struct Moment {
  Time time = 0;
  Mask lanes = 0;
  int warp = 0;
};

class Ordering {
 public:
  // For each warp or lane, the time before which all that it did is known.
  using View = std::array<Time, 32>;

  Moment Now(int warp, Mask lanes) const { return {now_, lanes, warp}; }
  // Everything before this time is ordered before everything to come.
  Time floor() const { return floor_; }

  bool Precedes(const Moment& moment, Thread thread) const {
    return moment.time < floor_ || moment.time < warp_views_[thread.warp][moment.warp] ||
           (moment.warp == thread.warp && UnorderedLanes(moment, thread) == 0);
  }

  // The lanes of `moment` that are not ordered before what `thread` does now.
  Mask UnorderedLanes(const Moment& moment, Thread thread) const {
    if (moment.time < std::max(floor_, warp_views_[thread.warp][moment.warp])) return 0;
    if (moment.warp != thread.warp) return moment.lanes;
    Mask unordered = 0;
    ForEachLane(moment.lanes & ~Bit(thread.lane), [&](int lane) {
      if (moment.time >= lane_views_[thread.index()][lane]) unordered |= Bit(lane);
    });
    return unordered;
  }

  View ViewOf(int warp) const {
    View view = warp_views_[warp];
    for (Time& time : view) time = std::max(time, floor_);
    return view;
  }

  void SyncBlock() { floor_ = ++now_; }
  void SyncWarp(int warp) { warp_views_[warp][warp] = ++now_; }

  void SyncLanes(int warp, Mask lanes) {
    View joined = {};
    ++now_;
    ForEachLane(lanes, [&](int lane) {
      Join(joined, lane_views_[warp * kLanes + lane]);
      joined[lane] = now_;
    });
    ForEachLane(lanes, [&](int lane) { lane_views_[warp * kLanes + lane] = joined; });
  }

  // The two halves of a barrier for some of the warps.
  void Arrive(int warp, View& barrier) {
    Join(barrier, warp_views_[warp]);
    barrier[warp] = ++now_;
  }
  void Leave(int warp, const View& barrier) { Join(warp_views_[warp], barrier); }

 private:
  static void Join(View& into, const View& other) {
    for (size_t i = 0; i < into.size(); ++i) into[i] = std::max(into[i], other[i]);
  }

  Time now_ = 0;
  Time floor_ = 0;
  View warp_views_[kMaxWarps] = {};
  View lane_views_[kMaxWarps * kLanes] = {};  // Of the lanes in the same warp.
};

}  // namespace weft::gpusim
