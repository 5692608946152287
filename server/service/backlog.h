#pragma once

#include <cstddef>
#include <deque>

#include "runtime/generator/request.h"

namespace weft {

// Chunks that wait for a client to read. They merge, so that a slow reader gets fewer messages.
class Backlog {
 public:
  // A chunk grows no further once it reports on `tokens_per_chunk` tokens.
  explicit Backlog(size_t tokens_per_chunk) : tokens_per_chunk_(tokens_per_chunk) {}

  void Push(Chunk chunk);
  Chunk Pop();
  void Clear() { chunks_.clear(); }
  bool empty() const { return chunks_.empty(); }

 private:
  size_t tokens_per_chunk_;
  std::deque<Chunk> chunks_;
};

}  // namespace weft
