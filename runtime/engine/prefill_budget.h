#pragma once

namespace weft {

// Bounds the prefill work in one batch by its time, not just its tokens: a token deep in a long
// prompt attends to more keys, so chunks shrink with depth and running streams keep their pace.
class PrefillBudget {
 public:
  // A token at position `doubling_depth` takes twice as long as one at 0. The budget is the time of
  // a chunk of `tokens` at position 0.
  PrefillBudget(int tokens, int doubling_depth)
      : doubling_depth_(doubling_depth), tokens_(tokens), time_(Time(0, tokens)) {}

  // Grants up to `wanted` tokens from `position` on, out of `share` of what is left. A chunk that
  // is cut short ends with a page if it can, so that all of it can be shared. One that `must_move`
  // gets up to a page however deep it is, while there are tokens left.
  int Grant(int position, int wanted, double share, bool must_move);

 private:
  double Time(int position, int count) const {
    return count * (1 + (position + count / 2.0) / doubling_depth_);
  }

  int doubling_depth_;
  int tokens_;
  double time_;
};

}  // namespace weft
