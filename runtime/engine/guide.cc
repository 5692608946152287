#include "runtime/engine/guide.h"

#include <algorithm>

#include "runtime/constraint/fair_threads.h"

namespace weft {
namespace {

bool AllowsAny(std::span<const uint32_t> mask) {
  return std::ranges::any_of(mask, [](uint32_t word) { return word != 0; });
}

}  // namespace

Guide::Guide(const SequenceSpec& spec, int vocabulary)
    : source_(spec.matcher), stop_tokens_(spec.stop_tokens), mask_words_(MaskWords(vocabulary)) {}

Guidance Guide::Answer(const Question& question) {
  Guidance guidance;
  const bool has_mask = CatchUp(question.new_tokens) && AppendMask(guidance.masks);
  // What it had found when it was stopped must not be used, or a clock would decide a token.
  if (!has_mask || !FairThreads::Stopped().ok()) return {.failure = FairThreads::Stopped()};
  if (!question.may_stop) PutOffStopping(guidance.masks);
  if (question.most_guesses == 0 || !may_guess_ || FairThreads::HasSteppedAside()) return guidance;

  Guess(question, guidance);
  if (FairThreads::Stopped().ok()) return guidance;
  // The load decides what is guessed, so this must not be the request's failure.
  may_guess_ = false;
  matcher_.reset();
  guidance.guesses.clear();
  guidance.masks.resize(mask_words_);
  return guidance;
}

bool Guide::CatchUp(std::span<const int32_t> new_tokens) {
  if (!matcher_) {
    matcher_ = source_();
    for (const int32_t token : accepted_) {
      if (!matcher_->Accept(token)) return false;
      FairThreads::StartAfresh();  // The limit on time is for each token.
    }
  }
  accepted_.insert(accepted_.end(), new_tokens.begin(), new_tokens.end());
  return std::ranges::all_of(new_tokens, [this](int32_t token) { return matcher_->Accept(token); });
}

void Guide::Guess(const Question& question, Guidance& guidance) {
  std::vector<int32_t> candidates = matcher_->ForcedTokens(question.most_guesses);
  if (candidates.empty()) candidates = question.hunch;
  int accepted = 0;
  for (const int32_t token : candidates) {
    if (FairThreads::HasSteppedAside()) break;
    // Nothing follows a stop token, so it needs no row.
    if (std::ranges::count(stop_tokens_, token) > 0 || !matcher_->Accept(token)) break;
    ++accepted;
    if (!AppendMask(guidance.masks)) break;
    guidance.guesses.push_back(token);
  }
  if (accepted > 0) matcher_->Rollback(accepted);
}

bool Guide::AppendMask(std::vector<uint32_t>& masks) {
  masks.resize(masks.size() + mask_words_);
  const std::span<uint32_t> mask = std::span(masks).last(mask_words_);
  matcher_->FillMask(mask);
  if (AllowsAny(mask)) return true;
  masks.resize(masks.size() - mask_words_);
  return false;
}

// The constraint outranks min_tokens, so a reply that can only end still does.
void Guide::PutOffStopping(std::span<uint32_t> mask) const {
  std::vector<uint32_t> without(mask.begin(), mask.end());
  for (const int32_t token : stop_tokens_) without[token / 32] &= ~(1U << token % 32);
  if (AllowsAny(without)) std::ranges::copy(without, mask.begin());
}

}  // namespace weft
