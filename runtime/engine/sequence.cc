#include "runtime/engine/sequence.h"

#include <algorithm>
#include <limits>
#include <map>
#include <utility>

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

std::vector<LogitBias> BiasesBeforeMinTokens(const SequenceSpec& spec) {
  if (spec.min_tokens == 0) return {};
  std::map<int32_t, float> by_token;
  for (const auto& [token, bias] : spec.biases) by_token[token] = bias;
  for (const int32_t token : spec.stop_tokens) {
    by_token[token] = -std::numeric_limits<float>::infinity();
  }
  std::vector<LogitBias> biases;
  biases.reserve(by_token.size());
  for (const auto& [token, bias] : by_token) biases.push_back({token, bias});
  return biases;
}

template <typename T>
int32_t Count(const std::vector<T>& items) {
  return static_cast<int32_t>(items.size());
}

}  // namespace

uint64_t RandomDraw(uint64_t seed, int choice, int position) {
  return Mix(Mix(seed) ^ (static_cast<uint64_t>(choice) << 32 | static_cast<uint32_t>(position)));
}

Sequence::Sequence(SequenceSpec spec, PagePool& pool)
    : tokens_(std::move(spec.prompt)),
      spec_(std::move(spec)),
      prompt_length_(length()),
      biases_before_min_tokens_(BiasesBeforeMinTokens(spec_)),
      pages_(pool, spec_.salt) {
  tokens_.insert(tokens_.end(), spec_.resumed.begin(), spec_.resumed.end());
  WEFT_CHECK(backlog() > 0 && (spec_.max_tokens > 0 || spec_.score_prompt));
}

int Sequence::backlog() const {
  // Nothing follows the last token, so it is never fed to the model.
  const bool has_last_token = outputs() == spec_.max_tokens;
  return length() + unknown_ - (has_last_token ? 1 : 0) - scheduled_;
}

int Sequence::history_to_send() const {
  return spec_.sampling.has_penalties() && !slot_has_history_ ? length() : 0;
}

std::span<const int32_t> Sequence::Skippable() const {
  const bool scoring = spec_.score_prompt && scores_asked_ < prompt_length_ - 1;
  return std::span(tokens_).first(scoring ? scores_asked_ : length() - 1);
}

void Sequence::AdoptCachedPages() { scheduled_ = std::max(scheduled_, pages_.Adopt(Skippable())); }

void Sequence::PublishPages() {
  pages_.Publish(std::span(tokens_).first(std::min(scheduled_, length())));
}

int Sequence::Draft(int most) {
  // A slot's penalties cannot be taken back, and a batch has room for one row of biases a slot.
  const bool plain = !spec_.sampling.has_penalties() && spec_.biases.empty() &&
                     (outputs() >= spec_.min_tokens || spec_.stop_tokens.empty());
  most = std::min(most, spec_.max_tokens - outputs() - 1);
  if (!plain || backlog() != 1 || most <= 0) return 0;
  lookup_.Propose(tokens_, most, draft_);
  confirmed_ = 0;
  const int count = Count(draft_);
  if (awaits_token()) draft_.clear();
  return count;
}

void Sequence::AppendTo(Batch& batch, int count) {
  WEFT_CHECK(slot_ != kNone && count > 0 && count <= backlog());
  const int first_row = Count(batch.tokens);
  const int first_position = scheduled_;
  scheduled_ += count;
  cached_tokens_ += std::max(0, std::min(first_position, prompt_length_) - furthest_);
  furthest_ = std::max(furthest_, scheduled_);
  for (int position = first_position; position < scheduled_; ++position) {
    batch.tokens.push_back(position < length() ? tokens_[position] : LastSampledBy(slot_));
    batch.positions.push_back(position);
  }
  if (spec_.score_prompt) AppendScoredRows(batch, first_row, first_position);
  if (scheduled_ == length() + unknown_) AppendSampleRow(batch);
  AppendDraft(batch);
  batch.cu_seqlens.push_back(Count(batch.tokens));

  pages_.GrowTo(batch.positions.back() + 1);
  batch.pages.insert(batch.pages.end(), pages_.pages().begin(), pages_.pages().end());
  batch.cu_pages.push_back(Count(batch.pages));
}

void Sequence::AppendScoredRows(Batch& batch, int first_row, int first_position) {
  // Position p scores token p + 1. What was scored before a preemption is not scored again.
  for (; scores_asked_ < std::min(scheduled_, prompt_length_ - 1); ++scores_asked_) {
    batch.samples.push_back({.row = first_row + scores_asked_ - first_position,
                             .slot = slot_,
                             .scored_token = tokens_[scores_asked_ + 1],
                             .top_logprobs = spec_.top_logprobs});
  }
}

void Sequence::AppendSampleRow(Batch& batch) {
  if (history_to_send() > 0) {
    WEFT_CHECK(unknown_ == 0);
    batch.slot_histories.push_back({slot_, Count(batch.history), prompt_length_, outputs()});
    batch.history.insert(batch.history.end(), tokens_.begin(), tokens_.end());
    slot_has_history_ = true;
  }
  const auto& biases = outputs() < spec_.min_tokens ? biases_before_min_tokens_ : spec_.biases;
  SampleRow& row = batch.samples.emplace_back(SampleLastRow(batch));
  row.slot = slot_;
  row.first_bias = Count(batch.biases);
  row.bias_count = Count(biases);
  batch.biases.insert(batch.biases.end(), biases.begin(), biases.end());
  ++unknown_;
}

void Sequence::AppendDraft(Batch& batch) {
  for (const int32_t token : draft_) {
    batch.tokens.push_back(token);
    batch.positions.push_back(batch.positions.back() + 1);
    batch.samples.push_back(SampleLastRow(batch));
  }
}

SampleRow Sequence::SampleLastRow(const Batch& batch) const {
  return {.row = Count(batch.tokens) - 1,
          .slot = kNone,
          .top_logprobs = spec_.logprobs ? spec_.top_logprobs : kNone,
          .draw = RandomDraw(spec_.seed, spec_.choice, batch.positions.back() + 1),
          .sampling = spec_.sampling};
}

FinishReason Sequence::OnScored() {
  ++scores_arrived_;
  const bool done = spec_.max_tokens == 0 && scores_arrived_ == prompt_length_ - 1;
  return done ? FinishReason::kLength : FinishReason::kNotFinished;
}

FinishReason Sequence::OnSampled(int32_t token) {
  --unknown_;
  tokens_.push_back(token);
  if (std::ranges::find(spec_.stop_tokens, token) != spec_.stop_tokens.end()) {
    return FinishReason::kStop;
  }
  const bool full = length() - prompt_length_ == spec_.max_tokens;
  return full ? FinishReason::kLength : FinishReason::kNotFinished;
}

bool Sequence::ConfirmDraft() {
  if (draft_.empty()) return false;
  const bool right = draft_[confirmed_] == tokens_.back();
  if (confirmed_ == 0) lookup_.Learn(right);
  if (right) {
    ++scheduled_;
    ++unknown_;
  }
  if (!right || ++confirmed_ == draft_.size()) {
    draft_.clear();
    pages_.ShrinkTo(scheduled_);
  }
  return right;
}

void Sequence::Release() {
  draft_.clear();
  PublishPages();
  pages_.Clear();
  slot_ = kNone;
  slot_has_history_ = false;
  scheduled_ = 0;
}

}  // namespace weft
