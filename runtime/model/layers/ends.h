// A model's two ends: from tokens into the residual stream, and from there to sampled tokens.
#pragma once

#include "runtime/model/blueprint.h"

namespace weft::layers {

// Puts the embedding before the model's stages, and after them the head, which reads `final_norm`.
void AddEnds(Blueprint& model, const TablesSpec& tables, const NormSpec& final_norm);

}  // namespace weft::layers
