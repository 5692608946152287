#include "kernels/cuda/delta/segments.h"

#include <algorithm>
#include <functional>

#include "kernels/check.h"

namespace weft::cuda::delta {

int CutIntoSegments(const Batch& batch, int32_t first_page, std::span<Segment> segments) {
  WEFT_CHECK(std::ssize(batch.states) == batch.sequences());
  WEFT_CHECK(segments.size() >= batch.tokens.size());
  const auto rename = [&](int32_t& state) {
    if (state != kNone) state += first_page;
  };
  const std::span<Segment> starts = segments.first(batch.sequences());
  for (int s = 0; s < batch.sequences(); ++s) {
    Segment& start = starts[s];
    start = {batch.cu_seqlens[s], batch.cu_seqlens[s + 1] - batch.cu_seqlens[s], 0,
             batch.states[s]};
    rename(start.use.from);
    for (StateUse::Store& store : start.use.stores) rename(store.state);
  }
  std::ranges::sort(starts, std::greater(), &Segment::sequence_rows);

  int count = batch.sequences();
  for (Segment next : starts) {
    while ((next.first += kSegmentRows) < next.sequence_rows) segments[count++] = next;
  }
  std::ranges::fill(segments.subspan(count), Segment{});
  return count;
}

}  // namespace weft::cuda::delta
