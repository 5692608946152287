// What to try when a GPU does not give the same bits in every batch.
#pragma once

#include <string>
#include <vector>

#include "kernels/cuda/options.h"

namespace weft::cuda {

struct Fallback {
  CudaSwitches switches;
  std::string without;  // As Backend::FallBack gives it.
};

// Each of the switches that matter on that chip is turned off alone, so that the others' speed is
// kept if it can be, and then all of them are.
std::vector<Fallback> FallbacksFrom(const CudaSwitches& switches, int capability);

}  // namespace weft::cuda
