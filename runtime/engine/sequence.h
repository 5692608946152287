#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/engine/sequence_spec.h"

namespace weft {

// How far a sequence has come: the tokens that are known, what has been asked of the device, and
// what is still to ask.
class Sequence {
 public:
  // What one batch computes for a sequence. Each range leaves out its end.
  struct Stretch {
    int begin = 0;  // Positions.
    int end = 0;
    int scored_begin = 0;  // Those of them that score the prompt's next token.
    int scored_end = 0;
    bool samples = false;  // Whether the last position samples a token.
  };

  explicit Sequence(SequenceSpec spec);

  const SequenceSpec& spec() const { return spec_; }
  int prompt_length() const { return static_cast<int>(spec_.prompt.size()); }

  // The prompt, then the output that has come back.
  std::span<const int32_t> tokens() const;
  // The first of them, whose logits nothing needs.
  std::span<const int32_t> skippable_tokens() const;
  // The first of them, which are in the cache once the submitted batches have run.
  std::span<const int32_t> scheduled_tokens() const;

  // The next position to compute.
  int position() const { return scheduled_; }
  // Positions that could be computed now. They include the one for a token still being sampled.
  int backlog() const;
  // Counts those still being sampled.
  int outputs() const { return length() + unknown_ - prompt_length(); }
  bool has_started() const { return furthest_ > 0; }
  bool awaits_token() const { return unknown_ > 0; }
  // Prompt tokens that this sequence has never had to compute.
  int cached_tokens() const { return cached_tokens_; }

  // Notes that the cache has the positions before this one.
  void SkipTo(int position) { scheduled_ = std::max(scheduled_, position); }
  // Notes that the cache may have none. Tokens and scores are never asked for again.
  void Rewind() { scheduled_ = 0; }
  // Notes that the next `count` positions of the backlog go into a batch.
  Stretch Advance(int count);

  // Notes that the newest token had been guessed, so its position is in a batch already, with a
  // sample row that is still out.
  void OnGuessedRight() {
    ++scheduled_;
    ++unknown_;
  }

  // These take the result of the oldest sample row that is still out.
  FinishReason OnScored();
  FinishReason OnSampled(int32_t token);

 private:
  int length() const { return static_cast<int>(tokens().size()); }

  const SequenceSpec spec_;
  // Empty until there is output, so that a sequence in the queue holds no copy of its prompt.
  std::vector<int32_t> prompt_and_output_;
  int scheduled_ = 0;
  int furthest_ = 0;  // The most that `scheduled_` has been after a batch.
  int cached_tokens_ = 0;
  int unknown_ = 0;         // Tokens being sampled, which follow `tokens()`.
  int scores_asked_ = 0;    // Prompt tokens whose logprobs have been scheduled,
  int scores_arrived_ = 0;  // and have come back.
};

}  // namespace weft
