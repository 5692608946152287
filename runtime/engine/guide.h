// What passes between the scheduler and a constraint's matcher, which runs on other threads.
#pragma once

#include <bitset>
#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "runtime/constraint/matcher.h"
#include "runtime/engine/sequence_spec.h"

namespace weft {

// What a constrained sequence needs for its next step.
struct Guidance {
  // What the constraint would allow next, in order. It may be wrong about what the model writes.
  std::vector<int32_t> guesses;
  // The mask for the next token, and then for the token after each guess. Empty if the constraint
  // allows no next token, or did not allow the last.
  std::vector<uint32_t> masks;
  absl::Status failure;  // Why there are none, if the work was given up.
};

// Follows one sequence through its constraint. One thread at a time uses it.
class Guide {
 public:
  struct Question {
    std::vector<int32_t> new_tokens;  // The output since the last question.
    bool may_stop = true;             // False before min_tokens.
    int most_guesses = 0;
    std::vector<int32_t> hunch;  // Guesses to try where the constraint forces no text.
  };

  // Cheap: the matcher is made with the first answer.
  Guide(const SequenceSpec& spec, int vocabulary);

  // May be slow. Guessing never makes it fail.
  Guidance Answer(const Question& question);

  // What MaskThreads knows of its answers.
  struct Record {
    std::bitset<8> was_slow;  // For each of the last few.
    std::chrono::duration<double> last_cost{};
  };
  Record record;

 private:
  // Brings the matcher to the end of the output. False if it refuses a token.
  bool CatchUp(std::span<const int32_t> new_tokens);
  void Guess(const Question& question, Guidance& guidance);
  // Appends the mask for the next token, unless it allows none.
  bool AppendMask(std::vector<uint32_t>& masks);
  void PutOffStopping(std::span<uint32_t> mask) const;

  const MatcherSource source_;
  const SharedArray<int32_t> stop_tokens_;
  const size_t mask_words_;
  std::unique_ptr<Matcher> matcher_;
  bool may_guess_ = true;
  std::vector<int32_t> accepted_;  // For a new matcher, should a guess break this one.
};

// A guide has at most one of these open.
struct MaskOrder {
  SequenceId sequence = 0;
  std::weak_ptr<Guide> guide;  // Expires when the sequence ends.
  Guide::Question question;
};

}  // namespace weft
