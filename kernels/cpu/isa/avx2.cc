#include "kernels/cpu/isa/avx2.h"

#include "kernels/cpu/simd/instantiate.h"

namespace weft::cpu {

constexpr Kernels kAvx2Kernels = Instantiate<Avx2>("avx2");

}  // namespace weft::cpu
