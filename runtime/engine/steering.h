#pragma once

#include <memory>
#include <span>
#include <utility>

#include "runtime/engine/drafter.h"
#include "runtime/engine/guide.h"
#include "runtime/engine/sequence.h"

namespace weft {

// The scheduler's side of one sequence's constraint. A mask depends on the token before, so the
// sequence samples only once that token has come back, and its guide has answered.
class Steering {
 public:
  Steering(const SequenceSpec& spec, int vocabulary)
      : guide_(std::make_shared<Guide>(spec, vocabulary)) {}

  // Whether the sequence may sample.
  bool is_ready() const { return state_ == State::kReady; }
  const Guidance& guidance() const { return guidance_; }

  bool NeedsOrder(const Sequence& sequence) const {
    return state_ == State::kUsed && !sequence.awaits_token();
  }

  // Asks for the next mask, and for up to `most_guesses` guesses.
  MaskOrder Order(SequenceId id, const Sequence& sequence, const Drafter& drafter,
                  int most_guesses) {
    const auto unsent = sequence.tokens().subspan(sequence.prompt_length() + sent_);
    sent_ += unsent.size();
    state_ = State::kOrdered;
    most_guesses = Drafter::RoomToGuess(sequence, most_guesses);
    return {id,
            guide_,
            {.new_tokens = {unsent.begin(), unsent.end()},
             .may_stop = sequence.outputs() >= sequence.spec().min_tokens,
             .most_guesses = most_guesses,
             .hunch = drafter.Hunch(sequence, most_guesses)}};
  }

  void Receive(Guidance guidance) {
    guidance_ = std::move(guidance);
    state_ = State::kReady;
  }

  // The masks of the next `rows` tokens, for a batch. They last until the next Receive.
  std::span<const uint32_t> Use(int rows) {
    state_ = State::kUsed;
    const size_t words = guidance_.masks.size() / (1 + guidance_.guesses.size());
    return std::span(guidance_.masks).first(rows * words);
  }

 private:
  enum class State { kUsed, kOrdered, kReady };

  std::shared_ptr<Guide> guide_;
  State state_ = State::kUsed;
  size_t sent_ = 0;  // Tokens of the output that the guide has been given.
  Guidance guidance_;
};

}  // namespace weft
