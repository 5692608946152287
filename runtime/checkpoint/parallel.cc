#include "runtime/checkpoint/parallel.h"

#include <algorithm>
#include <atomic>
#include <new>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "kernels/tensor.h"

namespace weft {

absl::Status ForEachPiece(int threads, size_t count, size_t piece,
                          absl::FunctionRef<absl::Status(size_t, size_t)> work) {
  // Loading is bound by memory long before this, and each thread costs a start and a malloc arena.
  constexpr int kMostThreads = 16;
  thread_local bool is_working = false;
  if (is_working) threads = 1;
  std::vector<absl::Status> results(CeilDiv(count, piece));
  std::atomic<size_t> next = 0;
  const auto drain = [&] {
    const bool was_working = std::exchange(is_working, is_working || results.size() > 1);
    for (size_t i = next++; i < results.size(); i = next++) {
      try {
        results[i] = work(i * piece, std::min(piece, count - i * piece));
      } catch (const std::bad_alloc&) {
        results[i] = absl::ResourceExhaustedError("out of memory while loading the model");
      }
      if (!results[i].ok()) next = results.size();
    }
    is_working = was_working;
  };
  {
    std::vector<std::jthread> helpers;
    for (int i = 1; i < std::min(threads, kMostThreads) && i < results.size(); ++i) {
      try {
        helpers.emplace_back(drain);
      } catch (const std::system_error&) {
        break;  // The threads that did start will do.
      }
    }
    drain();
  }
  const auto failed = std::ranges::find_if_not(results, &absl::Status::ok);
  return failed == results.end() ? absl::OkStatus() : *failed;
}

}  // namespace weft
