#include "runtime/engine/prefill_budget.h"

#include <algorithm>
#include <cmath>

#include "kernels/batch.h"

namespace weft {

int PrefillBudget::Grant(int position, int wanted, double share, bool must_move) {
  // Time(position, count) = share * time_, solved for count.
  const double lead = static_cast<double>(doubling_depth_) + position;
  const double time = share * std::max(time_, 0.0);
  int affordable = std::lround(std::sqrt(lead * lead + 2 * time * doubling_depth_) - lead);
  if (must_move) affordable = std::max(affordable, kPageTokens);

  int count = std::min({wanted, affordable, static_cast<int>(std::ceil(share * tokens_))});
  const int past_page = (position + count) % kPageTokens;
  if (count < wanted && (count > past_page || !must_move)) count = std::max(0, count - past_page);

  tokens_ -= count;
  time_ -= Time(position, count);
  return count;
}

}  // namespace weft
