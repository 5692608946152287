#pragma once

#include <atomic>
#include <cstddef>

namespace weft {

// Counts what waits in the outboxes of requests that share one reader, such as those of one gRPC
// stream. Many short requests would otherwise hold much more than a long one may.
struct UnreadEvents {
  // Room for hundreds of requests to be some tokens behind, as they are when they write in turn.
  static constexpr size_t kCapacity = 16384;

  std::atomic<size_t> count = 0;
};

}  // namespace weft
