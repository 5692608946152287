#include "runtime/engine/batch_builder.h"

#include <algorithm>
#include <limits>

#include "kernels/check.h"

namespace weft {
namespace {

// SplitMix64's output function.
uint64_t Mix(uint64_t bits) {
  bits += 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

template <typename Items>
int32_t Count(const Items& items) {
  return static_cast<int32_t>(items.size());
}

// Bans `tokens` in the last row's biases, which begin at `first` and stay in order of token.
void Ban(std::span<const int32_t> tokens, int first, std::vector<LogitBias>& biases) {
  for (const int32_t token : tokens) {
    auto place = std::ranges::lower_bound(biases.begin() + first, biases.end(), token, {},
                                          &LogitBias::token);
    if (place == biases.end() || place->token != token) place = biases.insert(place, {token});
    place->bias = -std::numeric_limits<float>::infinity();
  }
}

// Samples from the batch's last row, with no biases.
SampleRow SampleLastRow(const SequenceSpec& spec, int32_t slot, const Batch& batch) {
  return {.row = Count(batch.tokens) - 1,
          .slot = slot,
          .top_logprobs = spec.logprobs ? spec.top_logprobs : kNone,
          .draw = RandomDraw(spec.seed, spec.choice, batch.positions.back() + 1),
          .sampling = spec.sampling};
}

}  // namespace

uint64_t RandomDraw(uint64_t seed, int choice, int position) {
  return Mix(Mix(seed) ^ (static_cast<uint64_t>(choice) << 32 | static_cast<uint32_t>(position)));
}

int BatchBuilder::HistoryToSend(const Sequence& sequence, int32_t slot) const {
  const bool needed = sequence.spec().sampling.has_penalties() && !slots_[slot].has_history;
  return needed ? Count(sequence.tokens()) : 0;
}

int32_t BatchBuilder::TokenAt(const Part& part, int position) const {
  const std::span<const int32_t> tokens = part.sequence.tokens();
  if (position < Count(tokens)) return tokens[position];
  const Slot& slot = slots_[part.slot];
  const int draft_row = position - 1 - slot.draft_position;
  return LastSampledBy(draft_row < 0 ? part.slot : slot.first_spare + draft_row);
}

void BatchBuilder::Append(const Part& part, Batch& batch) {
  const auto& [sequence, replayed, stretch, draft, slot, masks] = part;
  const std::span<const int32_t> tokens = sequence.tokens();
  const int first_row = Count(batch.tokens) + replayed;
  for (int position = stretch.begin - replayed; position < stretch.end; ++position) {
    batch.tokens.push_back(TokenAt(part, position));
    batch.positions.push_back(position);
  }
  for (int position = stretch.scored_begin; position < stretch.scored_end; ++position) {
    batch.samples.push_back({.row = first_row + position - stretch.begin,
                             .slot = slot,
                             .scored_token = tokens[position + 1],
                             .top_logprobs = sequence.spec().top_logprobs});
  }
  if (stretch.samples) {
    AppendSampleRow(part, batch);
    AppendDraft(part, batch);
    if (!masks.empty()) AppendMasks(part, batch);
  }
  batch.cu_seqlens.push_back(Count(batch.tokens));
}

void BatchBuilder::AppendSampleRow(const Part& part, Batch& batch) {
  const Sequence& sequence = part.sequence;
  const SequenceSpec& spec = sequence.spec();
  const int earlier_outputs = part.stretch.end - sequence.prompt_length();
  if (HistoryToSend(sequence, part.slot) > 0) {
    WEFT_CHECK(Count(sequence.tokens()) == part.stretch.end);
    batch.slot_histories.push_back(
        {part.slot, Count(batch.history), sequence.prompt_length(), earlier_outputs});
    batch.history.insert(batch.history.end(), sequence.tokens().begin(), sequence.tokens().end());
    slots_[part.slot].has_history = true;
  }
  SampleRow& row = batch.samples.emplace_back(SampleLastRow(spec, part.slot, batch));
  row.first_bias = Count(batch.biases);
  batch.biases.insert(batch.biases.end(), spec.biases.begin(), spec.biases.end());
  // A mask has taken min_tokens into account.
  if (earlier_outputs < spec.min_tokens && part.masks.empty()) {
    Ban(spec.stop_tokens, row.first_bias, batch.biases);
  }
  row.bias_count = Count(batch.biases) - row.first_bias;
}

void BatchBuilder::AppendDraft(const Part& part, Batch& batch) {
  const auto& [repeats, guesses] = part.draft;
  const int32_t first_spare = Count(slots_) + Count(batch.tokens);
  for (int row = 0; row < part.draft.rows(); ++row) {
    const int position = part.stretch.end + row;
    batch.tokens.push_back(row < repeats ? TokenAt(part, position) : guesses[row - repeats]);
    batch.positions.push_back(position);
    batch.samples.push_back(SampleLastRow(part.sequence.spec(), first_spare + row, batch));
  }
  slots_[part.slot].draft_position = part.stretch.end;
  slots_[part.slot].first_spare = first_spare;
}

void BatchBuilder::AppendMasks(const Part& part, Batch& batch) {
  const int rows = 1 + part.draft.rows();
  for (int32_t mask = Count(batch.masks); SampleRow & row : std::span(batch.samples).last(rows)) {
    row.mask = mask;
    mask += Count(part.masks) / rows;
  }
  batch.masks.insert(batch.masks.end(), part.masks.begin(), part.masks.end());
}

}  // namespace weft
