// What the engine is asked to do for a sequence, which is one choice of one prompt, and what it
// reports back.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "kernels/batch.h"
#include "runtime/constraint/matcher.h"
#include "runtime/engine/shared_array.h"

namespace weft {

using SequenceId = uint64_t;

// Already validated: the prompt and max_tokens fit the context, and there is something to sample or
// to score. Copies share their arrays, so a request of many sequences holds each array once.
struct SequenceSpec {
  SharedArray<int32_t> prompt;
  int max_tokens = 0;
  int min_tokens = 0;                // Until then, `stop_tokens` are banned.
  SharedArray<int32_t> stop_tokens;  // With `biases`, at most kMaxBiasesPerRow.
  SharedArray<LogitBias> biases;     // By rising token id.
  Sampling sampling;
  uint64_t seed = 0;
  int choice = 0;
  bool logprobs = false;      // Of the sampled tokens.
  bool score_prompt = false;  // Logprobs of the prompt's tokens after the first.
  int top_logprobs = 0;
  SharedArray<int32_t> resumed;  // Output from an earlier run: fewer than max_tokens.
  int priority = 0;
  std::string salt;                        // Only sequences with the same salt share pages.
  MatcherSource matcher;                   // Empty for a sequence with no constraint.
  std::shared_ptr<const Adapter> adapter;  // Null for none. The salt must tell adapters apart.
};

enum class FinishReason { kNotFinished, kStop, kLength };

struct SequenceEvent {
  enum class Kind {
    kStarted,
    kScored,
    kSampled,
    kFailed,  // The logits for its next token or prompt logprob were not finite.
    kStuck,   // Its constraint allows no next token.
  };

  bool is_last() const {
    return kind == Kind::kFailed || kind == Kind::kStuck || finish != FinishReason::kNotFinished;
  }

  SequenceId sequence = 0;
  Kind kind = Kind::kStarted;
  FinishReason finish = FinishReason::kNotFinished;
  int cached_tokens = 0;  // So far.
  SampleResult result;    // Of kScored and kSampled.
};

}  // namespace weft
