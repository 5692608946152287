#pragma once

#include <span>

#include "absl/status/status.h"
#include "server/batch/requests.h"

namespace weft::batch {

// Puts requests whose prompts start alike next to each other, so that each shared prefix is still
// in the cache when the last of them runs. It reads the prompts again as it needs them, and holds
// two at a time.
absl::Status OrderByPrefix(const Requests& requests, std::span<Entry> entries);

}  // namespace weft::batch
