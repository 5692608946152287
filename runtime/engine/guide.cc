#include "runtime/engine/guide.h"

#include <algorithm>

namespace weft {
namespace {

bool AllowsAny(std::span<const uint32_t> mask) {
  return std::ranges::any_of(mask, [](uint32_t word) { return word != 0; });
}

}  // namespace

Guide::Guide(const SequenceSpec& spec, int vocabulary)
    : source_(spec.matcher), stop_tokens_(spec.stop_tokens), mask_words_(MaskWords(vocabulary)) {}

Guidance Guide::Answer(const Question& question) {
  if (!matcher_) matcher_ = source_();
  Guidance guidance;
  const auto accept = [this](int32_t token) { return matcher_->Accept(token); };
  if (!std::ranges::all_of(question.new_tokens, accept) || !AppendMask(guidance.masks)) return {};
  if (!question.may_stop) PutOffStopping(guidance.masks);
  if (question.most_guesses == 0) return guidance;

  std::vector<int32_t> candidates = matcher_->ForcedTokens(question.most_guesses);
  if (candidates.empty()) candidates = question.hunch;
  int accepted = 0;
  for (const int32_t token : candidates) {
    // Nothing follows a stop token, so it needs no row.
    if (std::ranges::count(stop_tokens_, token) > 0 || !accept(token)) break;
    ++accepted;
    if (!AppendMask(guidance.masks)) break;
    guidance.guesses.push_back(token);
  }
  if (accepted > 0) matcher_->Rollback(accepted);
  return guidance;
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
