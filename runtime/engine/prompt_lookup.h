#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace weft {

// Guesses how one sequence goes on: as it did the last time that it ended the same way. A longer
// match earns a longer guess, and each guess that fails at once raises the match that it takes.
class PromptLookup {
 public:
  // Replaces `draft` with `lead` tokens and up to `most` more, or with none.
  void Propose(std::span<const int32_t> tokens, int lead, int most,
               std::vector<int32_t>& draft) const;

  // Takes the verdict on a draft's first token.
  void Learn(bool was_right);

 private:
  int least_match_ = 3;
};

}  // namespace weft
