// What each device does with a Problem of at least one sequence. These throw a Refusal.
#pragma once

#include <weft/attention.h>

#include "kernels/attention/problem.h"

namespace weft::attn {

void RunForward(const Problem& problem, const Cpu& cpu);
void RunBackward(const Problem& problem, const Cpu& cpu);

void RunForward(const Problem& problem, const Cuda& cuda);
void RunBackward(const Problem& problem, const Cuda& cuda);

}  // namespace weft::attn
