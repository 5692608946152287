#include "kernels/cuda/fallbacks.h"

namespace weft::cuda {

std::vector<Fallback> FallbacksFrom(const CudaSwitches& switches, int capability) {
  std::vector<Fallback> fallbacks;
  Fallback all{switches, ""};
  const auto turn_off = [&](bool CudaSwitches::* one, const char* name) {
    if (!(switches.*one)) return;
    fallbacks.push_back({switches, name});
    fallbacks.back().switches.*one = all.switches.*one = false;
    all.without += (all.without.empty() ? "" : " or ") + std::string(name);
  };
  if (capability >= 90) turn_off(&CudaSwitches::dependent_launch, "dependent launch");
  if (capability == 90 && switches.tuning) turn_off(&CudaSwitches::sm90a, "sm_90a kernels");
  turn_off(&CudaSwitches::tuning, "tuned kernels");
  turn_off(&CudaSwitches::graphs, "CUDA graphs");
  if (fallbacks.size() > 1) fallbacks.push_back(all);
  return fallbacks;
}

}  // namespace weft::cuda
