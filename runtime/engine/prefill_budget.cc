#include "runtime/engine/prefill_budget.h"

#include <algorithm>
#include <cmath>

namespace weft {
namespace {

// With no stream to hold up, a step deep in a prompt is still kept to about this long, because a
// newcomer and a cancellation wait for its end.
constexpr Seconds kLongestStep{5};
// A step of so many times the cheap rows runs at about the device's full speed.
constexpr int kFullSpeedFactor = 8;

}  // namespace

PrefillBudget::PrefillBudget(const SchedulerOptions& options, const Pace& pace, const Work& streams)
    : free_rows_(std::max(0, options.limits.tokens - static_cast<int>(streams.rows))),
      work_(pace.Within(streams.rows > 0 ? kTargetGap : kLongestStep)) {
  work_ -= streams;
  const int cheap_rows = std::max(options.cheap_rows, 1);
  if (streams.rows > 0 && !options.fill_batches) {
    // If the streams alone take up all the time, prompts still get a third of the rows.
    least_rows_ = std::max(cheap_rows, static_cast<int>(streams.rows) / 2);
    return;
  }
  const Work full_batch = Work::Of(0, free_rows_);
  work_ = {full_batch.rows, std::max(full_batch.weighted_rows, work_.weighted_rows)};
  least_rows_ = streams.rows > 0 ? kPageTokens : kFullSpeedFactor * cheap_rows;
}

int PrefillBudget::Grant(int position, int wanted, double share, bool must_move) {
  double affordable = std::round((work_ * share).RowsThatFit(position));
  if (must_move) affordable = std::max<double>(affordable, least_rows_);

  int count = static_cast<int>(
      std::min({static_cast<double>(wanted), affordable, std::ceil(share * free_rows_)}));
  const int past_page = (position + count) % kPageTokens;
  if (count < wanted && (count > past_page || !must_move)) count = std::max(0, count - past_page);

  free_rows_ -= count;
  work_ -= Work::Of(position, count);
  return count;
}

}  // namespace weft
