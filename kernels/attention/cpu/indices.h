#pragma once

#include "kernels/attention/problem.h"

namespace weft::attn {

// Reads the lengths, cache rows and page ids of a problem in host memory, and throws a Refusal that
// names the first bad one.
void CheckIndices(const Problem& problem);

}  // namespace weft::attn
