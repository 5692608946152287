// One choice of one request, as token ids.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/batch.h"
#include "runtime/kv/page_pool.h"

namespace weft {

enum class FinishReason { kNotFinished, kStop, kLength };

// Already validated: the prompt and max_tokens fit the context, and there is something to sample or
// to score.
struct SequenceSpec {
  std::vector<int32_t> prompt;
  int max_tokens = 0;
  int min_tokens = 0;                // Until then, `stop_tokens` are banned.
  std::vector<int32_t> stop_tokens;  // With `biases`, at most kMaxBiasesPerRow.
  std::vector<LogitBias> biases;     // By rising token id.
  Sampling sampling;
  uint64_t seed = 0;
  int choice = 0;
  bool logprobs = false;      // Of the sampled tokens.
  bool score_prompt = false;  // Logprobs of the prompt's tokens after the first.
  int top_logprobs = 0;
};

// Tracks what has been asked of the device for a sequence, and writes its part of a batch.
class Sequence {
 public:
  Sequence(SequenceSpec spec, PagePool& pool);

  // Positions that could be computed now. They include the one for a token still being sampled.
  int backlog() const;

  // How many more pages it takes to compute `count` more positions.
  int PagesShortOf(int count) const { return pages_.PagesShortOf(scheduled_ + count); }

  // The length of the penalty history that must go with the next sample, if any.
  int history_to_send() const;

  // Adds the next `count` positions to `batch`, with their sample rows. Requires a slot and pages.
  void AppendTo(Batch& batch, int count);

  // Takes the result of the oldest sample row that is still out.
  FinishReason OnScored();
  FinishReason OnSampled(int32_t token);

  int32_t slot() const { return slot_; }
  bool was_preempted() const { return was_preempted_; }

  void Admit(int32_t slot) { slot_ = slot; }

  // Gives up the pages and the slot. The tokens stay, and are computed again after Admit.
  void Preempt();

 private:
  int length() const { return static_cast<int>(tokens_.size()); }
  // Counts those still being sampled.
  int outputs() const { return length() + unknown_ - prompt_length_; }

  void AppendScoredRows(Batch& batch, int first_row, int first_position);
  void AppendSampleRow(Batch& batch);

  std::vector<int32_t> tokens_;  // The prompt, then the output so far.
  const SequenceSpec spec_;      // Without its prompt.
  const int prompt_length_;
  const std::vector<LogitBias> biases_before_min_tokens_;

  PageTable pages_;
  int32_t slot_ = kNone;
  bool slot_has_history_ = false;
  bool was_preempted_ = false;
  int scheduled_ = 0;       // Positions in the cache once the submitted batches have run.
  int unknown_ = 0;         // Tokens being sampled, which follow `tokens_`.
  int scores_asked_ = 0;    // Prompt tokens whose logprobs have been scheduled,
  int scores_arrived_ = 0;  // and have come back.
};

// The random bits behind the token at `position`.
uint64_t RandomDraw(uint64_t seed, int choice, int position);

}  // namespace weft
