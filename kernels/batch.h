// What a step uploads and what it downloads. Plain data.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace weft {

class Adapter;

inline constexpr int kPageTokens = 16;
inline constexpr int kMaxTopLogprobs = 20;
inline constexpr int kMaxBiasesPerRow = 512;
inline constexpr int kMaxMaskedGuesses = 64;
inline constexpr int32_t kNone = -1;

// Stands in Batch::tokens for the token that `slot` sampled in an earlier step, which the host may
// not have seen yet. The function is its own inverse.
constexpr int32_t LastSampledBy(int32_t slot) { return -1 - slot; }

// A mask allows token t if bit t % 32 of its word t / 32 is set.
constexpr int MaskWords(int vocabulary) { return (vocabulary + 31) / 32; }

struct LogitBias {
  int32_t token = 0;
  float bias = 0;  // -infinity bans the token.
};

// How a row of logits becomes a token. The order is that of transformers:
//  1. The row's biases are added, and the tokens that its mask forbids get -infinity.
//  2. A token in the slot's prompt or output is divided by repetition_penalty if its logit is
//     positive, and multiplied otherwise. One in the output `count` times then loses
//     count * frequency_penalty + presence_penalty.
//  3. At temperature 0 the largest wins, and the lowest id among equals.
//  4. Otherwise each token weighs floor(2^32 * exp((logit - largest) / temperature)). Weights are
//     integers so that their sums do not depend on the order of addition.
//  5. top_k keeps the tokens with fewer than k logits above them. Of those, top_p keeps a token if
//     the ones above it weigh less than top_p of their total, and min_p if it weighs at least
//     min_p * 2^32. Equal logits thus stay or go together.
//  6. The winner is the first kept token, by id, at which the running weight passes
//     floor(draw * total / 2^64).
// A NaN that steps 1 and 2 make counts as -infinity, and the winner is always inside the
// vocabulary. For a row that is not finite to begin with, see SampleResult::finite.
struct Sampling {
  float temperature = 0;
  int32_t top_k = 0;  // 0 keeps all.
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;

  constexpr bool has_penalties() const {
    return repetition_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0;
  }
};

struct SampleRow {
  int32_t row = 0;  // Index into Batch::tokens.
  // Keeps the sampled token for LastSampledBy, and counts it if there are penalties. A slot samples
  // at most one row in a batch. A row with no penalties may have a spare slot, or kNone.
  int32_t slot = 0;
  // If set, nothing is sampled and the slot is left alone: the result describes this token.
  int32_t scored_token = kNone;
  // kNone for no logprobs; otherwise how many alternatives come with the token's own.
  int32_t top_logprobs = kNone;
  int32_t first_bias = 0;  // A range of Batch::biases, by rising token id, none twice.
  int32_t bias_count = 0;
  uint64_t draw = 0;  // Uniform random bits.
  Sampling sampling;
  int32_t mask = kNone;  // Where its mask starts in Batch::masks. kNone allows every token.
};

// Replaces a slot's penalty state before the batch samples. Its tokens are in Batch::history: the
// prompt's, then the output's.
struct SlotHistory {
  int32_t slot = 0;
  int32_t first_token = 0;
  int32_t prompt_tokens = 0;
  int32_t output_tokens = 0;
};

// Where a sequence's recurrent layers find their state, and where they leave it. A state is named
// by the start of its PipelineShape::state_pages pages in Batch::state_pages. A sequence may store
// over the state that it starts from, but none may touch a state that another one stores to.
struct StateUse {
  struct Store {
    int32_t state = kNone;
    int32_t rows = 0;  // It is the state after so many of the sequence's rows: at least one.
  };

  int32_t from = kNone;  // kNone at position 0, where the state is all zeros.
  // By rising rows, and to different states. Either may be unused. Later rows leave no trace.
  std::array<Store, 2> stores;
};

// A sequence's pages in one of its tables.
struct PageRun {
  int first = 0;  // pages[0] holds the positions from first * kPageTokens on.
  std::span<const int32_t> pages;
};

// The new tokens of several sequences, end to end with no padding. Sequence s owns rows
// [cu_seqlens[s], cu_seqlens[s + 1]): at least one, at consecutive positions.
//
// A sequence has a page table for each of PipelineShape::tables. A table covers the positions from
// the oldest that the first new row sees, or from earlier, through the last new one. Tables with
// the same window cover the same positions.
struct Batch {
  std::vector<int32_t> tokens;
  std::vector<int32_t> positions;
  std::vector<int32_t> cu_seqlens = {0};
  int tables = 1;
  std::vector<int32_t> pages;
  std::vector<int32_t> cu_pages = {0};  // [sequences, tables], and the end.
  std::vector<int32_t> first_pages;     // [sequences, tables], or empty if all are 0.
  std::vector<StateUse> states;         // One for each sequence, if any layer is recurrent.
  std::vector<int32_t> state_pages;
  // Empty if no sequence has an adapter. Otherwise each one's, or null. They outlive the step.
  std::vector<const Adapter*> adapters;
  std::vector<SampleRow> samples;  // By rising row; may be empty.
  std::vector<LogitBias> biases;
  std::vector<SlotHistory> slot_histories;
  std::vector<int32_t> history;
  std::vector<uint32_t> masks;

  int sequences() const { return static_cast<int>(cu_seqlens.size()) - 1; }

  PageRun PagesOf(int sequence, int table) const {
    const int index = sequence * tables + table;
    return {first_pages.empty() ? 0 : first_pages[index],
            std::span(pages).subspan(cu_pages[index], cu_pages[index + 1] - cu_pages[index])};
  }

  // Empties the batch and keeps its memory.
  void Clear() {
    tokens.clear();
    positions.clear();
    cu_seqlens.assign(1, 0);
    pages.clear();
    cu_pages.assign(1, 0);
    first_pages.clear();
    states.clear();
    state_pages.clear();
    adapters.clear();
    samples.clear();
    biases.clear();
    slot_histories.clear();
    history.clear();
    masks.clear();
  }
};

// The largest batch that a pipeline must take; all of its memory is sized from these.
struct BatchLimits {
  int tokens = 0;     // Also bounds Batch::samples.
  int sequences = 0;  // Also bounds the sample rows that have biases.
  int context = 0;    // Bounds a sequence's length, and Batch::history.

  // A slot for each sequence, and then a spare one for each row. Those keep a token and no more.
  constexpr int slots() const { return sequences + tokens; }
  // A mask for each sequence, and some for guesses.
  constexpr int masks() const { return sequences + kMaxMaskedGuesses; }
};

struct TokenLogprob {
  int32_t token = 0;
  float logprob = 0;
};

// Logprobs and the rank are those of the raw logits, before biases, masks, penalties and
// temperature. They are set only if the row asked for them.
struct SampleResult {
  TokenLogprob chosen;
  std::array<TokenLogprob, kMaxTopLogprobs> top;  // Likeliest first; the lowest id among equals.
  int32_t rank = 0;                               // Of the chosen token, in that order and from 1.
  // False if any raw logit of the row, sampled or scored, is a NaN or an infinity: the model has
  // failed for this sequence. There are then no logprobs, and the token is the scored one, or else
  // 0. The slot keeps that 0, so a batch that is already on its way stays safe.
  bool finite = true;
};

}  // namespace weft
