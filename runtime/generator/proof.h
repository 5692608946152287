// Tries the invariance rule on the model, the device and the pool that will serve.
#pragma once

#include <optional>
#include <string>

#include "kernels/backend.h"
#include "runtime/kv/cache_layout.h"

namespace weft {

struct ProofShape {
  int tokens = 0;  // At most limits.context, and MostProofTokens.
  BatchLimits limits;
  int pages = 0;
  int vocabulary = 0;
  // New for each call, or the keys that the last one left in the pages would hide a race.
  unsigned seed = 1;
  CacheLayout layout;
};

// A prefill holds all of its pages at once, even those that a decoding sequence would have freed.
int MostProofTokens(const CacheLayout& layout, int pages);

// Scores a random text twice: as one prefill, if the limits allow, and then in chunks of half the
// rest, which end as decode steps. Describes the first difference in the bits, if there is one.
// Gives nothing if the back end fails.
//
// It samples nothing, so no slot changes. It may write to any page, so none may be in use.
std::optional<std::string> FindMismatch(Pipeline& pipeline, const ProofShape& shape);

}  // namespace weft
