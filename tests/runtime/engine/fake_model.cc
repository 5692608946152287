#include "tests/runtime/engine/fake_model.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "runtime/engine/batch_builder.h"

namespace weft {
namespace {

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

FakePipeline::FakePipeline(const BatchLimits& limits, int pages, int depth,
                           const CacheLayout& layout)
    : limits_(limits), depth_(depth), cache_(pages, layout), slots_(limits.slots()) {}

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
}

std::optional<std::span<const SampleResult>> FakePipeline::Wait() {
  const Batch batch = std::move(queue_.front());
  queue_.pop_front();
  std::vector<int32_t> tokens = batch.tokens;
  for (int32_t& token : tokens) {
    if (token < 0) token = slots_.at(LastSampledBy(token)).last_sampled;
  }
  const std::vector<uint64_t> contexts = cache_.Run(batch, tokens);
  for (const auto& [slot, first, prompt, output] : batch.slot_histories) {
    slots_.at(slot).history =
        HistoryOf(std::span(batch.history).subspan(first, prompt + output), prompt);
  }

  results_.clear();
  for (const SampleRow& row : batch.samples) {
    if (contexts[row.row] == kNanContext) {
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
      if (context == kNanContext) return output;
      output.prompt_scores.push_back(Score(context, tokens[position]));
    }
    context = NextContext(context, tokens[position]);
  }
  const std::unique_ptr<Matcher> matcher = spec.matcher ? spec.matcher() : nullptr;
  for (int count = 0; count < spec.max_tokens; ++count) {
    if (context == kNanContext) return output;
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
    context = NextContext(context, token);
  }
  output.finish = FinishReason::kLength;
  return output;
}

}  // namespace weft
