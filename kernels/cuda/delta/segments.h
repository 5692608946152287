// How a batch's rows and states reach the kernels of gated DeltaNet.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/batch.h"

namespace weft::cuda::delta {

inline constexpr int kSegmentRows = 8;

// Up to kSegmentRows rows of one sequence. A default one pads a recorded step, and has none.
struct alignas(16) Segment {
  int32_t sequence_start = 0;  // Among the step's rows.
  int32_t sequence_rows = 0;
  int32_t first = 0;  // Among the sequence's rows.
  StateUse use;       // Its states are named by their starts in DeviceSegments::pages.

  constexpr int64_t start() const { return sequence_start + first; }
  constexpr int rows() const {
    return sequence_rows - first < kSegmentRows ? sequence_rows - first : kSegmentRows;
  }
};

// In a recorded step, all of this depends only on the step's size, and both counts include padding.
struct DeviceSegments {
  const Segment* segments = nullptr;
  const int32_t* pages = nullptr;
  int count = 0;
  int sequences = 0;  // No sequence starts in a later segment.
};

// Fills `segments`, which has room for one for each row, and returns how many have rows. Those that
// start a sequence come first, and the longest sequence leads so that the others run beside it.
// Batch::state_pages is to lie at `first_page` in DeviceSegments::pages.
int CutIntoSegments(const Batch& batch, int32_t first_page, std::span<Segment> segments);

}  // namespace weft::cuda::delta
