#pragma once

#include <cstddef>

#include "absl/status/status.h"
#include "runtime/generator/request.h"

namespace weft {

// Tokens and the alternatives that come with their logprobs, some 150 MB of them. Most replies end
// early, so they are counted as they come.
inline constexpr size_t kMostWholeReplyEntries = 1 << 19;

// A reply that is not streamed: its chunks, joined into one.
class WholeReply {
 public:
  // INVALID_ARGUMENT once it has passed kMostWholeReplyEntries.
  absl::Status Add(Chunk chunk);
  Chunk Take();

 private:
  Chunk joined_;
  size_t entries_ = 0;
};

}  // namespace weft
