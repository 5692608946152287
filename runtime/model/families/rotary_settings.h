#pragma once

#include "runtime/base/json.h"
#include "runtime/model/rotary.h"

namespace weft::families {

// Reads rope_theta and the scaling, as transformers 4 and 5 spell them, for a rotation of whole
// heads in halves. Lengthens `context` if the scaling is there to do that.
RotarySpec ReadRotary(const JsonField& config, int head_size, double usual_base, int& context);

}  // namespace weft::families
