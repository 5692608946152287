#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/engine/prompt_lookup.h"
#include "runtime/engine/sequence.h"

namespace weft {

// The rows that follow a sequence's own in one batch. Each samples a token.
//
// A batch may be planned before the verdict on the previous one's guesses, when the sequence could
// be at any of their positions. It covers them all: it goes on as if the first guess were wrong,
// and repeats the other rows, feeding each what the previous batch sampled for its position.
// Wherever the guesses stop being right, the row there has the true token. So no step is wasted,
// and a row that only does over what was right writes the same bits again.
struct Draft {
  int rows() const { return repeats + static_cast<int>(guesses.size()); }

  int repeats = 0;
  std::span<const int32_t> guesses;  // Fed after the repeats.
};

// Keeps one sequence's guesses, from their making until the verdict on each.
class Drafter {
 public:
  // How many of `most` guesses the sequence's settings and its length allow.
  static int RoomToGuess(const Sequence& sequence, int most);

  // Guesses that have been fed to the device, and may yet prove right. Only for use while at most
  // one batch is incomplete.
  int open_guesses() const { return static_cast<int>(ahead_.size()); }

  // The rows that the next batch must repeat if it has one for `sequence`.
  int Repeats(const Sequence& sequence) const;

  // Adds up to `most` guesses to the repeats. The draft must go into the next batch, and is valid
  // until the next call.
  Draft Propose(const Sequence& sequence, int most);

  // For a sequence with a constraint, whose guide chooses the guesses. It gives the guide its
  // hunch, and later takes up to `most` of `guesses`, which then must go into the next batch.
  std::vector<int32_t> Hunch(const Sequence& sequence, int most) const;
  Draft Adopt(std::span<const int32_t> guesses, int most);

  // Takes each token that is sampled, in order. True if it was guessed, and so the next row of the
  // same batch counts too.
  bool Confirm(int32_t sampled);

  void Discard() { ahead_.clear(); }

 private:
  PromptLookup lookup_;
  // The guesses for the tokens after the known ones. kNone stands between two batches' guesses, for
  // the token that the earlier one's last row samples.
  std::vector<int32_t> ahead_;
  std::vector<int32_t> sequel_;  // Kept only for its memory.
  bool follows_guess_ = false;   // Whether the last token was guessed.
};

}  // namespace weft
