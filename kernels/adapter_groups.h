#pragma once

#include <algorithm>

#include "kernels/batch.h"

namespace weft {

// Calls body(row, adapter) for each row of a batch that has adapters. Those with the same adapter,
// or with none, come one after the other.
template <typename Body>
void ForEachRowByAdapter(const Batch& batch, Body body) {
  const auto all = batch.adapters.begin();
  for (int first = 0; first < batch.sequences(); ++first) {
    const Adapter* adapter = all[first];
    if (std::find(all, all + first, adapter) != all + first) continue;
    for (int s = first; s < batch.sequences(); ++s) {
      if (all[s] != adapter) continue;
      for (int row = batch.cu_seqlens[s]; row < batch.cu_seqlens[s + 1]; ++row) body(row, adapter);
    }
  }
}

}  // namespace weft
