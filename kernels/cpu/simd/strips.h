// Where many rows meet the same narrow floats, a strip of those is widened to f32 once, into the L1
// cache. A sum that goes on from one strip to the next is still one chain of multiply-adds.
#pragma once

#include "kernels/cpu/simd/vector.h"

namespace weft::cpu {

// So many tiles of rows repay the widening.
inline constexpr int kTilesToWiden = 4;
template <typename Isa>
static constexpr int kLeastStripRows = (kTilesToWiden - 1) * Isa::kFloatRows + 1;

inline constexpr int kStripDepth = (16 << 10) / (2 * sizeof(Floats));
using Strip = Floats[kStripDepth][2];

// Where the two vectors of sums of each row of a tile are.
struct TileSums {
  float* first;
  int64_t stride;
  bool are_new;  // If so, they start from 0.
};

// For k = first .. end - 1 in order, adds left[row][k] * strip[k] to a row's sums.
template <typename Isa, int kRows>
[[gnu::noinline]] static void AddStrip(const float* const (&left)[kRows], const Strip& strip,
                                       int first, int end, const TileSums& to) {
  const auto place = [first_sum = to.first, stride = to.stride](int r, int64_t half)
                         WEFT_INLINE_LAMBDA { return first_sum + r * stride + half * kLanes; };
  Floats sums[kRows][2] = {};
  if (!to.are_new) {
    ForEachInTile<kRows>([&](int r, int half)
                             WEFT_INLINE_LAMBDA { sums[r][half] = Load(place(r, half)); });
  }
  MultiplyAdd<Isa>(
      left, first, end, sums,
      [&](int64_t k, int half) WEFT_INLINE_LAMBDA { return strip[k][half]; }, [](int64_t) {});
  ForEachInTile<kRows>([&](int r, int half)
                           WEFT_INLINE_LAMBDA { Store(sums[r][half], place(r, half)); });
}

// The same for all of a strip's `depth`, and any number of rows. left(row) gives a row's inputs.
// between_tiles() is a chance to prefetch a little at a time.
template <typename Isa, typename Left, typename BetweenTiles>
WEFT_INLINE void AddStripToRows(int rows, Left left, const Strip& strip, int depth, TileSums to,
                                BetweenTiles between_tiles) {
  ForEachFloatTile<Isa>(rows, [&](int first_row, auto count) {
    const float* inputs[count()];
    for (int r = 0; r < count(); ++r) inputs[r] = left(first_row + r);
    between_tiles();
    AddStrip<Isa>(inputs, strip, 0, depth,
                  {to.first + first_row * to.stride, to.stride, to.are_new});
  });
}

}  // namespace weft::cpu
