#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/engine/prompt_lookup.h"
#include "runtime/engine/sequence.h"

namespace weft {

// Keeps one sequence's draft, from the guess until the verdict on each of its tokens.
class Drafter {
 public:
  // The guessed tokens. Empty unless they are in the batch that is being planned or run.
  std::span<const int32_t> draft() const { return draft_; }

  // Guesses up to `most` tokens to follow the one that `sequence` samples next, and gives their
  // number. While a token is being sampled it keeps none, and only tells whether it would guess.
  int Propose(const Sequence& sequence, int most);

  // Whether the next guessed token is the one that was `sampled`, and so were all before it. The
  // draft is empty after its last token or its first wrong one.
  bool Confirm(int32_t sampled);

  void Discard() { draft_.clear(); }

 private:
  PromptLookup lookup_;
  std::vector<int32_t> draft_;
  size_t confirmed_ = 0;
};

}  // namespace weft
