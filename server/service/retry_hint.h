#pragma once

#include <chrono>
#include <random>

namespace weft {

// When a client that was refused for load should come back. It is random, so that those refused
// together do not return together.
inline std::chrono::milliseconds RetryHint() {
  thread_local std::minstd_rand random(std::random_device{}());
  return std::chrono::milliseconds(std::uniform_int_distribution(500, 1500)(random));
}

}  // namespace weft
