#include "runtime/engine/sequence.h"

#include <utility>

#include "kernels/check.h"

namespace weft {

Sequence::Sequence(SequenceSpec spec) : spec_(std::move(spec)) {
  if (!spec_.resumed.empty()) {
    prompt_and_output_.assign(spec_.prompt.begin(), spec_.prompt.end());
    prompt_and_output_.insert(prompt_and_output_.end(), spec_.resumed.begin(), spec_.resumed.end());
  }
  WEFT_CHECK(backlog() > 0 && (spec_.max_tokens > 0 || spec_.score_prompt));
}

std::span<const int32_t> Sequence::tokens() const {
  if (prompt_and_output_.empty()) return spec_.prompt;
  return prompt_and_output_;
}

std::span<const int32_t> Sequence::skippable_tokens() const {
  const bool scoring = spec_.score_prompt && scores_asked_ < prompt_length() - 1;
  return tokens().first(scoring ? scores_asked_ : length() - 1);
}

std::span<const int32_t> Sequence::scheduled_tokens() const {
  return tokens().first(std::min(scheduled_, length()));
}

int Sequence::backlog() const {
  // Nothing follows the last token, so it is never fed to the model.
  const bool has_last_token = outputs() == spec_.max_tokens;
  return length() + unknown_ - (has_last_token ? 1 : 0) - scheduled_;
}

Sequence::Stretch Sequence::Advance(int count) {
  WEFT_CHECK(count > 0 && count <= backlog());
  Stretch stretch{.begin = scheduled_, .end = scheduled_ + count, .scored_begin = scores_asked_};
  cached_tokens_ += std::max(0, std::min(scheduled_, prompt_length()) - furthest_);
  scheduled_ = stretch.end;
  furthest_ = std::max(furthest_, scheduled_);

  if (spec_.score_prompt) {
    scores_asked_ = std::max(scores_asked_, std::min(scheduled_, prompt_length() - 1));
  }
  stretch.scored_end = scores_asked_;
  stretch.samples = scheduled_ == length() + unknown_;
  if (stretch.samples) ++unknown_;
  return stretch;
}

FinishReason Sequence::OnScored() {
  ++scores_arrived_;
  const bool done = spec_.max_tokens == 0 && scores_arrived_ == prompt_length() - 1;
  return done ? FinishReason::kLength : FinishReason::kNotFinished;
}

FinishReason Sequence::OnSampled(int32_t token) {
  --unknown_;
  if (prompt_and_output_.empty()) {
    prompt_and_output_.assign(spec_.prompt.begin(), spec_.prompt.end());
  }
  prompt_and_output_.push_back(token);
  if (std::ranges::find(spec_.stop_tokens, token) != spec_.stop_tokens.end()) {
    return FinishReason::kStop;
  }
  const bool full = length() - prompt_length() == spec_.max_tokens;
  return full ? FinishReason::kLength : FinishReason::kNotFinished;
}

}  // namespace weft
