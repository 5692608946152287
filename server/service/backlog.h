#pragma once

#include <cstddef>
#include <optional>

#include "runtime/generator/request.h"

namespace weft {

// What waits for a client to read. Chunks merge, so that a slow reader gets fewer messages. They
// are never split: a client may resume after any one, so its text must be that of its tokens.
class Backlog {
 public:
  explicit Backlog(size_t full_at_tokens) : full_at_tokens_(full_at_tokens) {}

  void Push(Chunk chunk);
  Chunk Pop();
  void Clear() { Pop(); }
  bool empty() const { return !merged_; }
  bool full() const;
  // Tokens, and the alternatives that come with their logprobs.
  size_t entries() const { return entries_; }

 private:
  size_t full_at_tokens_;
  size_t entries_ = 0;
  std::optional<Chunk> merged_;
};

}  // namespace weft
