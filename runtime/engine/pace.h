// How much the device can do in a given time, learnt from the steps that it has run.
//
// A step takes a fixed time, a time for each row, and a time for each key that a row attends to.
// Noisy timings of similar steps cannot tell the three apart, and they need not. A step is measured
// in two ways, one that ignores attention and one that overrates it. If it is at most k times an
// earlier step by both, for a k of 1 or more, it takes at most k times as long, whatever the three
// times are. So steps grow from a single decoded token without overshooting. For a k under 1 the
// estimate is short by at most the fixed time, and the next step corrects that.
#pragma once

#include <chrono>

#include "kernels/batch.h"

namespace weft {

using Seconds = std::chrono::duration<double>;

// What a running stream should have to wait for a token while prompts are prefilled beside it.
inline constexpr Seconds kTargetGap{0.25};

struct Work {
  // A row at this position is weighted twice as much as one at 0. In any real model its attention
  // costs less than that.
  static constexpr double kDoublingDepth = 256;

  // Of `count` rows of one sequence, from `position` on.
  static Work Of(int position, int count);
  static Work Of(const Batch& batch);

  // The most rows from `position` on that fit in this much work, by both measures.
  double RowsThatFit(int position) const;

  Work operator*(double factor) const { return {rows * factor, weighted_rows * factor}; }
  Work& operator+=(const Work& other);
  Work& operator-=(const Work& other) { return *this += other * -1; }

  double rows = 0;
  double weighted_rows = 0;
};

class Pace {
 public:
  void Record(const Work& step, Seconds took);

  // Nothing, until a step has been recorded.
  Work Within(Seconds time) const { return per_second_ * time.count(); }

 private:
  Work per_second_;
};

}  // namespace weft
