#include "runtime/engine/drafter.h"

#include <algorithm>

namespace weft {

int Drafter::Propose(const Sequence& sequence, int most) {
  const SequenceSpec& spec = sequence.spec();
  // A slot's penalties cannot be taken back, and a batch has room for one row of biases a slot.
  const bool plain = !spec.sampling.has_penalties() && spec.biases.empty() &&
                     (sequence.outputs() >= spec.min_tokens || spec.stop_tokens.empty());
  most = std::min(most, spec.max_tokens - sequence.outputs() - 1);
  if (!plain || sequence.backlog() != 1 || most <= 0) return 0;
  lookup_.Propose(sequence.tokens(), most, draft_);
  confirmed_ = 0;
  const int count = static_cast<int>(draft_.size());
  if (sequence.awaits_token()) Discard();
  return count;
}

bool Drafter::Confirm(int32_t sampled) {
  if (draft_.empty()) return false;
  const bool right = draft_[confirmed_] == sampled;
  if (confirmed_ == 0) lookup_.Learn(right);
  if (!right || ++confirmed_ == draft_.size()) Discard();
  return right;
}

}  // namespace weft
