#include "kernels/cpu/isa/portable.h"

#include "kernels/cpu/simd/instantiate.h"

namespace weft::cpu {

constexpr Kernels kPortableKernels = Instantiate<Portable>("portable");

}  // namespace weft::cpu
