#include "kernels/cpu/isa/neon.h"

#include "kernels/cpu/simd/instantiate.h"

namespace weft::cpu {

constexpr Kernels kNeonKernels = Instantiate<Neon>("neon");

}  // namespace weft::cpu
