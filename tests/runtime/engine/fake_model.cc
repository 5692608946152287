#include "tests/runtime/engine/fake_model.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "runtime/engine/batch_builder.h"

namespace weft {
namespace {

constexpr uint64_t kPoison = 0xDEADDEADDEADDEAD;
constexpr uint64_t kNan = 0x7FF8000000000000;

uint64_t Chain(uint64_t state, uint64_t value) {
  if (state == kNan || value == kNan) return kNan;
  state = (state ^ value) * 0x9E3779B97F4A7C15 + 1;
  return state ^ (state >> 29);
}

// Like a real key, it depends on all that came before.
uint64_t CacheEntry(uint64_t context, int32_t token) {
  return token == kNanToken ? kNan : Chain(context, token + 1);
}

uint64_t HistoryOf(std::span<const int32_t> tokens, int prompt_length) {
  uint64_t history = prompt_length;
  for (const int32_t token : tokens) history = Chain(history, token);
  return history;
}

float Score(uint64_t context, int32_t token) {
  return -static_cast<float>(Chain(context, token) % 100000);
}

int32_t Choose(const Sampling& sampling, int position, uint64_t context, uint64_t draw,
               uint64_t history, std::span<const int32_t> banned) {
  const uint64_t hash = Chain(Chain(context, draw), history);
  const bool repeats = sampling.top_k == kRepetitiveTopK && (hash >> 32) % 5 != 0;
  auto token = static_cast<int32_t>(repeats ? position % 3 : hash % kFakeVocabulary);
  while (std::ranges::count(banned, token) > 0) token = (token + 1) % kFakeVocabulary;
  return token;
}

std::vector<int32_t> Forbidden(std::span<const uint32_t> mask) {
  std::vector<int32_t> tokens;
  for (int32_t token = 0; token < kFakeVocabulary; ++token) {
    if ((mask[token / 32] >> token % 32 & 1) == 0) tokens.push_back(token);
  }
  return tokens;
}

// The stop tokens are banned early on, unless the matcher leaves no other.
std::vector<int32_t> Banned(const SequenceSpec& spec, int outputs, Matcher* matcher) {
  std::vector<uint32_t> mask(MaskWords(kFakeVocabulary), ~0U);
  if (matcher != nullptr) matcher->FillMask(mask);
  std::vector<int32_t> banned = Forbidden(mask);
  if (outputs >= spec.min_tokens) return banned;
  for (const int32_t token : spec.stop_tokens) mask[token / 32] &= ~(1U << token % 32);
  return Forbidden(mask).size() < kFakeVocabulary ? Forbidden(mask) : banned;
}

}  // namespace

FakePipeline::FakePipeline(const BatchLimits& limits, int pages, int depth)
    : limits_(limits),
      depth_(depth),
      cache_(static_cast<size_t>(pages) * kPageTokens),
      slots_(limits.slots()) {}

void FakePipeline::Submit(const Batch& batch) {
  EXPECT_LT(queue_.size(), depth_);
  CheckShape(batch);
  queue_.push_back(batch);
}

void FakePipeline::CheckShape(const Batch& batch) const {
  EXPECT_LE(batch.tokens.size(), limits_.tokens);
  EXPECT_LE(batch.sequences(), limits_.sequences);
  EXPECT_LE(batch.history.size(), limits_.context);
  EXPECT_LE(batch.masks.size(), limits_.masks() * MaskWords(kFakeVocabulary));
  EXPECT_TRUE(std::ranges::is_sorted(batch.samples, {}, &SampleRow::row));
  for (const SampleRow& row : batch.samples) {
    if (row.scored_token == kNone) {
      EXPECT_EQ(std::ranges::count_if(batch.samples,
                                      [&](const SampleRow& other) {
                                        return other.slot == row.slot &&
                                               other.scored_token == kNone;
                                      }),
                1);
    }
    for (int bias = row.first_bias + 1; bias < row.first_bias + row.bias_count; ++bias) {
      EXPECT_LT(batch.biases[bias - 1].token, batch.biases[bias].token);
    }
  }
  for (int sequence = 0; sequence < batch.sequences(); ++sequence) {
    const int length = batch.positions[batch.cu_seqlens[sequence + 1] - 1] + 1;
    // Exactly: pages are taken as tokens arrive, not ahead of them.
    EXPECT_EQ(batch.cu_pages[sequence + 1] - batch.cu_pages[sequence],
              CeilDiv(length, kPageTokens));
    // No other sequence of the batch reads a page that this one writes.
    const int first_written = batch.positions[batch.cu_seqlens[sequence]] / kPageTokens;
    for (int page = batch.cu_pages[sequence] + first_written; page < batch.cu_pages[sequence + 1];
         ++page) {
      EXPECT_EQ(std::ranges::count(batch.pages, batch.pages[page]), 1);
    }
  }
}

// Gives, for each row, the hash of its sequence up to it.
std::vector<uint64_t> FakePipeline::AppendAndRead(const Batch& batch) {
  std::vector<uint64_t> contexts;
  for (int sequence = 0; sequence < batch.sequences(); ++sequence) {
    const auto entry = [&](int position) -> uint64_t& {
      const int page = batch.pages[batch.cu_pages[sequence] + position / kPageTokens];
      return cache_.at(page * kPageTokens + position % kPageTokens);
    };
    uint64_t context = 0;
    int read = 0;
    for (int row = batch.cu_seqlens[sequence]; row < batch.cu_seqlens[sequence + 1]; ++row) {
      int32_t token = batch.tokens[row];
      if (token < 0) token = slots_.at(LastSampledBy(token)).last_sampled;
      // A page begun anew is poisoned: whoever still counted on it reads nonsense.
      if (batch.positions[row] % kPageTokens == 0)
        std::fill_n(&entry(batch.positions[row]), kPageTokens, kPoison);
      while (read < batch.positions[row]) context = Chain(context, entry(read++));
      entry(read) = CacheEntry(context, token);
      context = Chain(context, entry(read++));
      contexts.push_back(context);
    }
  }
  return contexts;
}

std::optional<std::span<const SampleResult>> FakePipeline::Wait() {
  const Batch batch = std::move(queue_.front());
  queue_.pop_front();
  const std::vector<uint64_t> contexts = AppendAndRead(batch);
  for (const auto& [slot, first, prompt, output] : batch.slot_histories) {
    slots_.at(slot).history =
        HistoryOf(std::span(batch.history).subspan(first, prompt + output), prompt);
  }

  results_.clear();
  for (const SampleRow& row : batch.samples) {
    if (contexts[row.row] == kNan) {
      if (row.scored_token == kNone && row.slot != kNone) slots_.at(row.slot).last_sampled = 0;
      results_.push_back({.finite = false});
      continue;
    }
    if (row.scored_token != kNone) {
      results_.push_back({{row.scored_token, Score(contexts[row.row], row.scored_token)}});
      continue;
    }
    std::vector<int32_t> banned;
    if (row.mask != kNone) banned = Forbidden(std::span(batch.masks).subspan(row.mask));
    for (const LogitBias& bias : std::span(batch.biases).subspan(row.first_bias, row.bias_count)) {
      if (std::isinf(bias.bias)) banned.push_back(bias.token);
    }
    const bool penalized = row.sampling.has_penalties();
    Slot unkept;
    Slot& slot = row.slot == kNone && !penalized ? unkept : slots_.at(row.slot);
    slot.last_sampled = Choose(row.sampling, batch.positions[row.row] + 1, contexts[row.row],
                               row.draw, penalized ? slot.history : 0, banned);
    if (penalized) slot.history = Chain(slot.history, slot.last_sampled);
    results_.push_back({{slot.last_sampled, 0}});
  }
  return results_;
}

void FakeOutput::Add(const SequenceEvent& event) {
  const auto [token, logprob] = event.result.chosen;
  if (event.kind == SequenceEvent::Kind::kScored) prompt_scores.push_back(logprob);
  if (event.kind == SequenceEvent::Kind::kSampled) tokens.push_back(token);
  finish = event.finish;
}

FakeOutput RunFakeModelAlone(const SequenceSpec& spec) {
  FakeOutput output;
  std::vector<int32_t> tokens(spec.prompt.begin(), spec.prompt.end());
  const int prompt_length = static_cast<int>(tokens.size());
  uint64_t context = 0;
  for (int position = 0; position < prompt_length; ++position) {
    if (spec.score_prompt && position > 0) {
      if (context == kNan) return output;
      output.prompt_scores.push_back(Score(context, tokens[position]));
    }
    context = Chain(context, CacheEntry(context, tokens[position]));
  }
  const std::unique_ptr<Matcher> matcher = spec.matcher ? spec.matcher() : nullptr;
  for (int count = 0; count < spec.max_tokens; ++count) {
    if (context == kNan) return output;
    const int position = prompt_length + count;
    const int32_t token =
        Choose(spec.sampling, position, context, RandomDraw(spec.seed, spec.choice, position),
               spec.sampling.has_penalties() ? HistoryOf(tokens, prompt_length) : 0,
               Banned(spec, count, matcher.get()));
    EXPECT_TRUE(!matcher || matcher->Accept(token));
    tokens.push_back(token);
    output.tokens.push_back(token);
    if (std::ranges::count(spec.stop_tokens, token) > 0) {
      output.finish = FinishReason::kStop;
      return output;
    }
    context = Chain(context, CacheEntry(context, token));
  }
  output.finish = FinishReason::kLength;
  return output;
}

}  // namespace weft
