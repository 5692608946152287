#include "runtime/engine/pace.h"

#include <algorithm>
#include <cmath>

namespace weft {

Work Work::Of(int position, int count) {
  return {static_cast<double>(count), count * (1 + (position + count / 2.0) / kDoublingDepth)};
}

Work Work::Of(const Batch& batch) {
  Work work;
  for (const int position : batch.positions) work += Of(position, 1);
  return work;
}

double Work::RowsThatFit(int position) const {
  if (rows <= 0 || weighted_rows <= 0) return 0;
  // Of(position, count).weighted_rows = weighted_rows, solved for count.
  const double lead = kDoublingDepth + position;
  return std::min(rows, std::sqrt(lead * lead + 2 * weighted_rows * kDoublingDepth) - lead);
}

Work& Work::operator+=(const Work& other) {
  rows += other.rows;
  weighted_rows += other.weighted_rows;
  return *this;
}

void Pace::Record(const Work& step, Seconds took) {
  constexpr Seconds kClockResolution{1e-6};
  const Work speed = step * (1 / std::max(took, kClockResolution).count());
  // A small step is mostly fixed time. If it ended in time, it does not refute a higher speed.
  const bool refutes = took > kTargetGap;
  if (refutes || speed.rows > per_second_.rows || speed.weighted_rows > per_second_.weighted_rows) {
    per_second_ = speed;
  }
}

}  // namespace weft
