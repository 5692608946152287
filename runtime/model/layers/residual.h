// Residual connections, and the norms before and after what they go round.
#pragma once

#include <string>
#include <vector>

#include "runtime/model/blueprint.h"

namespace weft::layers {

// A branch together with the norm before it, so that it reads the residual stream itself, in f32.
struct NormedBranch {
  Branch run;
};

// branch(norm(x))
NormedBranch AfterNorm(Blueprint& model, const NormSpec& norm, Branch branch);

// For branches that read the residual stream as it is.
NormSpec NoNorm(const Blueprint& model);

// The branches all read the same input.
Branch Sum(std::vector<Branch> branches);

// norm(branch(x)). The branch may not hold another ThenNorm.
Branch ThenNorm(Blueprint& model, Branch branch, const NormSpec& norm);
NormedBranch ThenNorm(Blueprint& model, NormedBranch branch, const NormSpec& norm);

// norm(first(x) + second(x))
NormedBranch NormOfSum(Blueprint& model, NormedBranch first, NormedBranch second,
                       const NormSpec& norm);

// Adds the stage x += branch(x).
void AddResidual(Blueprint& model, NormedBranch branch);
// Adds the stage x += branch(norm(x)).
void AddResidual(Blueprint& model, const NormSpec& norm, Branch branch);

// Adds the stage x *= the one number in that tensor.
void AddScaling(Blueprint& model, const std::string& tensor);

}  // namespace weft::layers
