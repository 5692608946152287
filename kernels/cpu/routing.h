#pragma once

#include <cstdint>
#include <span>

#include "kernels/cpu/kernels.h"

namespace weft::cpu {

struct Choice {
  int32_t expert;
  float weight;
};

// Aborts unless Route can follow `routing`.
void CheckRouting(const Routing& routing, int experts);

// Fills `routing.chosen` choices from one row of logits, by rising expert.
void Route(const Kernels& kernels, const Routing& routing, std::span<const float> logits,
           std::span<Choice> choices);

}  // namespace weft::cpu
