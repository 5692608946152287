#include "kernels/cpu/isa/avx512.h"

#include "kernels/cpu/simd/instantiate.h"

namespace weft::cpu {

constexpr Kernels kAvx512Kernels = Instantiate<Avx512>("avx512");

}  // namespace weft::cpu
