// A model before any weight is read: its forward pass, and what that needs.
#pragma once

#include <functional>
#include <vector>

#include "kernels/backend.h"
#include "runtime/model/config.h"
#include "runtime/model/inventory.h"

namespace weft {

class Pass;

// A part of the forward pass that works on the residual stream: the embedding, a residual
// connection or the head.
using Stage = std::function<void(const Pass&, Tensor residual)>;

// What a residual connection goes round. It reads activations, and combines its result with `out`,
// which is f32. Both are as wide as the residual stream.
using Branch = std::function<void(const Pass&, Tensor in, Tensor out, Combine)>;

struct Blueprint {
  ModelConfig config;
  Inventory inventory;
  std::vector<Stage> stages;
};

}  // namespace weft
