// Residual connections, and the norms before and after what they go round.
#pragma once

#include <vector>

#include "runtime/model/blueprint.h"

namespace weft::layers {

// Adds the stage x += branch(norm(x)). Several branches all read the same norm of the same x.
void AddResidual(Blueprint& model, const NormSpec& norm, std::vector<Branch> branches);

// For branches that read the residual stream as it is.
NormSpec NoNorm(const Blueprint& model);

// norm(branch(x)). It can only be added to its output, as a residual connection does.
Branch ThenNorm(Blueprint& model, Branch branch, const NormSpec& norm);

}  // namespace weft::layers
