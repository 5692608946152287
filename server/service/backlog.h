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
  void Clear() { merged_.reset(); }
  bool empty() const { return !merged_; }
  bool full() const;

 private:
  size_t full_at_tokens_;
  std::optional<Chunk> merged_;
};

}  // namespace weft
