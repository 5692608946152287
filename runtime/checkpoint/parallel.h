#pragma once

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace weft {

// Cuts [0, count) into pieces of `piece` and calls work(first, size) on each, from up to `threads`
// threads. Gives the error of the first piece that failed, however many threads there are.
// A call from within `work` starts no more threads, unless there was just one piece.
absl::Status ForEachPiece(int threads, size_t count, size_t piece,
                          absl::FunctionRef<absl::Status(size_t first, size_t size)> work);

}  // namespace weft
