// What every back end asks of Batch::states.
#pragma once

#include <cstdint>

#include "kernels/batch.h"
#include "kernels/check.h"

namespace weft {

// Aborts unless that sequence's StateUse is as its type describes.
inline void CheckStates(const Batch& batch, int sequence, int state_pages) {
  const auto is_listed = [&](int32_t state) {
    return state >= 0 && state + state_pages <= std::ssize(batch.state_pages);
  };
  const StateUse& use = batch.states[sequence];
  const int first_row = batch.cu_seqlens[sequence];
  WEFT_CHECK(batch.positions[first_row] == 0 ? use.from == kNone : is_listed(use.from));
  StateUse::Store earlier;
  for (const StateUse::Store& store : use.stores) {
    if (store.state == kNone) continue;
    WEFT_CHECK(is_listed(store.state) && store.state != earlier.state);
    WEFT_CHECK(store.rows > earlier.rows);
    WEFT_CHECK(first_row + store.rows <= batch.cu_seqlens[sequence + 1]);
    earlier = store;
  }
}

}  // namespace weft
