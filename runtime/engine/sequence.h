// One choice of one request, as token ids.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/batch.h"
#include "runtime/engine/prompt_lookup.h"
#include "runtime/kv/page_table.h"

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
  std::vector<int32_t> resumed;  // Output from an earlier run: fewer than max_tokens.
  int priority = 0;
  std::string salt;  // Only sequences with the same salt share pages.
};

// Tracks what has been asked of the device for a sequence, and writes its part of a batch.
class Sequence {
 public:
  Sequence(SequenceSpec spec, PagePool& pool);

  // The next position to compute.
  int position() const { return scheduled_; }

  // Positions that could be computed now. They include the one for a token still being sampled.
  int backlog() const;

  // How many more pages it takes to compute `count` more positions.
  int PagesShortOf(int count) const { return pages_.PagesShortOf(scheduled_ + count); }

  // The length of the penalty history that must go with the next sample, if any.
  int history_to_send() const;

  // Skips the positions that the cache has.
  void AdoptCachedPages();

  // The next page to compute, if it could be had from another sequence instead.
  std::optional<PageKey> NextSharablePage() const { return pages_.NextKey(Skippable()); }

  // Offers what has been scheduled to others. Not while a batch that holds it is being filled.
  void PublishPages();

  // Guesses up to `most` tokens to follow the next position, and gives their number. They go with
  // the next AppendTo. While a token is being sampled it only tells whether it would guess.
  int Draft(int most);

  // Adds the next `count` positions to `batch`, with their sample rows. Requires a slot and pages.
  void AppendTo(Batch& batch, int count);

  // Takes the result of the oldest sample row that is still out.
  FinishReason OnScored();
  FinishReason OnSampled(int32_t token);
  // Comes before OnSampled for each row of a draft. If false, the row was fed a wrong token.
  bool ConfirmDraft();

  int prompt_length() const { return prompt_length_; }
  int priority() const { return spec_.priority; }
  int32_t slot() const { return slot_; }
  bool has_started() const { return furthest_ > 0; }
  bool awaits_token() const { return unknown_ > 0; }
  // Prompt tokens that this sequence has never had to compute.
  int cached_tokens() const { return cached_tokens_; }

  void Admit(int32_t slot) { slot_ = slot; }

  // Gives up the pages and the slot. The tokens stay, and whatever the cache has lost of them by
  // the next Admit is computed again.
  void Release();

 private:
  int length() const { return static_cast<int>(tokens_.size()); }
  // Counts those still being sampled.
  int outputs() const { return length() + unknown_ - prompt_length_; }

  // The first tokens, whose logits nothing needs.
  std::span<const int32_t> Skippable() const;

  void AppendScoredRows(Batch& batch, int first_row, int first_position);
  void AppendSampleRow(Batch& batch);
  void AppendDraft(Batch& batch);
  SampleRow SampleLastRow(const Batch& batch) const;

  std::vector<int32_t> tokens_;  // The prompt, then the output so far.
  const SequenceSpec spec_;      // Without its prompt.
  const int prompt_length_;
  const std::vector<LogitBias> biases_before_min_tokens_;

  PageTable pages_;
  int32_t slot_ = kNone;
  bool slot_has_history_ = false;
  int furthest_ = 0;  // The most that `scheduled_` has been after a batch.
  int cached_tokens_ = 0;
  int scheduled_ = 0;       // Positions in the cache once the submitted batches have run.
  int unknown_ = 0;         // Tokens being sampled, which follow `tokens_`.
  int scores_asked_ = 0;    // Prompt tokens whose logprobs have been scheduled,
  int scores_arrived_ = 0;  // and have come back.

  PromptLookup lookup_;
  std::vector<int32_t> draft_;  // Not counted in `scheduled_` until confirmed.
  size_t confirmed_ = 0;
};

// The random bits behind the token at `position`.
uint64_t RandomDraw(uint64_t seed, int choice, int position);

}  // namespace weft
