// Asks the processor what it can run, for both serving and the attention library.
#include <sys/auxv.h>

#include <vector>

#include "kernels/cpu/cpu.h"

namespace weft {

std::vector<InstructionSet> SupportedInstructionSets() {
  std::vector<InstructionSet> sets;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    sets.push_back(InstructionSet::kAvx512);
  }
  // Every processor with these two also has F16C.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    sets.push_back(InstructionSet::kAvx2);
  }
#elif defined(__aarch64__)
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) sets.push_back(InstructionSet::kNeon);
#endif
  sets.push_back(InstructionSet::kPortable);
  return sets;
}

}  // namespace weft
