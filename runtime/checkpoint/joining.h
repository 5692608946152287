// Joins linear layers that read one input into one, along their outputs.
#pragma once

#include <span>

#include "kernels/weights.h"

namespace weft {

int OutputsOf(const Matrix& matrix);

// Whether they agree in all but their outputs, their numbers and their input order.
bool HaveOneForm(const LinearWeights& left, const LinearWeights& right);

// Whether their input order is the same too.
bool CanJoin(const LinearWeights& left, const LinearWeights& right);

// Takes the parts' memory.
LinearWeights Join(std::span<LinearWeights> parts);

}  // namespace weft
