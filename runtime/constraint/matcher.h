// All that the engine knows of a constraint: which tokens may come next.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace weft {

// Follows one reply through a constraint. Its answers depend only on the constraint and the tokens
// accepted so far, which is what lets a reply be drafted and resumed with the same bits. Calls may
// be slow, so the engine's thread never makes them. One thread at a time uses it. It never throws.
// If FairThreads stops a call, the matcher allows nothing from then on.
class Matcher {
 public:
  virtual ~Matcher() = default;

  // Sets bit t % 32 of word t / 32 for each token t that may come next, and clears the others.
  // `mask` covers the model's vocabulary. A stop token is allowed only where the reply may end.
  virtual void FillMask(std::span<uint32_t> mask) = 0;

  // False, and nothing changes, if the token may not come next.
  virtual bool Accept(int32_t token) = 0;

  // Takes back the last `count` tokens that were accepted.
  virtual void Rollback(int count) = 0;

  // The text that must come next, cut into tokens as the model would most likely cut it, and at
  // most `most` of them. It is only a guess, since other tokens may spell the same text.
  virtual std::vector<int32_t> ForcedTokens(int most) = 0;
};

// Makes a matcher that has accepted nothing. Thread-safe.
using MatcherSource = std::function<std::unique_ptr<Matcher>()>;

}  // namespace weft
