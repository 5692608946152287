// Compiled once for each instruction set, with its flags and these names defined.
#include WEFT_ISA_HEADER
#include "kernels/attention/cpu/backward.h"
#include "kernels/attention/cpu/forward.h"
#include "kernels/attention/cpu/kernels.h"

namespace weft::attn {

constexpr Kernels WEFT_ISA_KERNELS = {.name = WEFT_ISA_NAME,
                                      .scratch_floats = Gradients<WEFT_ISA>::ScratchFloats,
                                      .forward = Forward<WEFT_ISA>,
                                      .probabilities = Probabilities<WEFT_ISA>,
                                      .backward = Gradients<WEFT_ISA>::Run};

}  // namespace weft::attn
