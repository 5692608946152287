// From a call's arguments to a Problem. These check all that the host can see without reading the
// views' memory, and throw a Refusal.
#pragma once

#include <weft/attention.h>

#include "kernels/attention/problem.h"

namespace weft::attn {

Problem Describe(const ForwardArgs& args);
Problem Describe(const BackwardArgs& args);
Problem Describe(const CacheArgs& args);

}  // namespace weft::attn
