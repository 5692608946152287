// Which accesses of a block's threads are ordered by barriers, mbarriers and warp synchronizations.
// One clock ticks at each of those, and never goes back, not even for a new block.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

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
  using Clock = std::array<Time, 32>;

  // What someone knows of the others' past.
  struct View {
    Clock warps = {};
    std::vector<Moment> lanes;  // Those that are known further than the rest of their warps.

    void Join(const View& other);
    void Add(const Moment& known);
    Mask UnknownLanes(const Moment& moment) const;
  };

  Moment Now(int warp, Mask lanes) const { return {now_, lanes, warp}; }
  // As Now, but later than all that has happened.
  Moment Tick(int warp, Mask lanes) { return {++now_, lanes, warp}; }
  // Everything before this time is ordered before everything to come.
  Time floor() const { return floor_; }

  bool Precedes(const Moment& moment, Thread thread) const {
    return UnorderedLanes(moment, thread) == 0;
  }
  bool AnyPrecedes(const Moment& moment, Thread thread) const {
    return UnorderedLanes(moment, thread) != moment.lanes;
  }

  // The lanes of `moment` that are not ordered before what `thread` does now.
  Mask UnorderedLanes(const Moment& moment, Thread thread) const {
    if (moment.time < std::max(floor_, warp_views_[thread.warp].warps[moment.warp])) return 0;
    return UnorderedByLane(moment, thread);
  }

  // What any of the lanes knows.
  View ViewOf(int warp, Mask lanes) const;

  void SyncBlock() { floor_ = ++now_; }
  void SyncWarp(int warp);
  void SyncLanes(int warp, Mask lanes);

  // The two halves of an mbarrier, or of a barrier for some of the warps.
  void Release(int warp, Mask lanes, View& barrier);
  void Acquire(int warp, Mask lanes, const View& barrier);

 private:
  // What some lanes have acquired, and have yet to share with the rest of their warp.
  struct Unshared {
    View view;
    Mask lanes = 0;
    Time time = 0;
  };

  Mask UnorderedByLane(const Moment& moment, Thread thread) const;
  void AddKnowledge(int warp, Mask lanes, View& into) const;

  Time now_ = 0;
  Time floor_ = 0;
  View warp_views_[kMaxWarps];
  Unshared unshared_[kMaxWarps];
  Clock lane_views_[kMaxWarps * kLanes] = {};  // Of the lanes in the same warp.
};

}  // namespace weft::gpusim
