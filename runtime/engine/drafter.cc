#include "runtime/engine/drafter.h"

#include <algorithm>

namespace weft {
namespace {

// How many tokens may follow the one that the sequence samples next.
int Room(const Sequence& sequence) {
  return std::max(0, sequence.spec().max_tokens - sequence.outputs() - 1);
}

}  // namespace

int Drafter::Repeats(const Sequence& sequence) const {
  return std::min(open_guesses(), Room(sequence));
}

int Drafter::RoomToGuess(const Sequence& sequence, int most) {
  const SequenceSpec& spec = sequence.spec();
  // A slot's penalties cannot be taken back, and a batch has room for one row of biases a slot.
  const bool plain = !spec.sampling.has_penalties() && spec.biases.empty() &&
                     (sequence.outputs() >= spec.min_tokens || spec.stop_tokens.empty());
  return plain ? std::min(most, Room(sequence)) : 0;
}

Draft Drafter::Propose(const Sequence& sequence, int most) {
  Draft draft{.repeats = Repeats(sequence)};
  most = RoomToGuess(sequence, draft.repeats + most) - draft.repeats;
  if (sequence.backlog() != 1 || most <= 0) return draft;

  // New guesses start after all that the incomplete batch samples, and count only if its own do.
  const int unseen = sequence.awaits_token() ? open_guesses() + 1 : 0;
  lookup_.Propose(sequence.tokens(), unseen, most, sequel_);
  if (sequel_.empty() || !std::equal(ahead_.begin(), ahead_.end(), sequel_.begin())) return draft;
  draft.guesses = std::span(sequel_).subspan(unseen);
  ahead_.resize(unseen, kNone);
  ahead_.insert(ahead_.end(), draft.guesses.begin(), draft.guesses.end());
  return draft;
}

std::vector<int32_t> Drafter::Hunch(const Sequence& sequence, int most) const {
  std::vector<int32_t> hunch;
  if (most > 0) lookup_.Propose(sequence.tokens(), 0, most, hunch);
  return hunch;
}

Draft Drafter::Adopt(std::span<const int32_t> guesses, int most) {
  guesses = guesses.first(std::min<size_t>(guesses.size(), most));
  ahead_.assign(guesses.begin(), guesses.end());
  return {.guesses = guesses};
}

bool Drafter::Confirm(int32_t sampled) {
  const int32_t guess = ahead_.empty() ? kNone : ahead_.front();
  const bool right = guess == sampled;
  if (guess != kNone && !follows_guess_) lookup_.Learn(right);
  if (guess != kNone && !right) Discard();
  if (!ahead_.empty()) ahead_.erase(ahead_.begin());
  follows_guess_ = right;
  return right;
}

}  // namespace weft
