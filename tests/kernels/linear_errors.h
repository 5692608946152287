// How far a back end's linear layer may lie from the reference, derived from its arithmetic.
#pragma once

#include "tests/support/steps.h"

namespace weft {

int InputsOf(const LinearWeights& weights);
int OutputsOf(const LinearWeights& weights);  // After the activation.

// Bounds how far the layer's sums move if each input moves by up to `in_errors`.
HostMatrix Propagated(const Matrix& matrix, const HostMatrix& in_errors);

// Bounds the error of each result, before it is rounded to the output's type.
HostMatrix LinearErrors(const LinearWeights& weights, const HostMatrix& in, DType activations);

}  // namespace weft
