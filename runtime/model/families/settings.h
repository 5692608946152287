// Settings that families read in the same way, under whatever name.
#pragma once

#include "kernels/weights.h"
#include "runtime/base/json.h"

namespace weft::families {

// Far beyond any model, and low enough that no product of sizes overflows.
inline constexpr int kMostLayers = 1 << 10;
inline constexpr int kMostHeads = 1 << 10;
inline constexpr int kLargestHead = 1 << 10;
inline constexpr int kWidest = 1 << 18;
inline constexpr int kLargestVocabulary = 1 << 22;
// A float holds every position up to here exactly.
inline constexpr int kLongestContext = 1 << 24;

// The hidden size, shared among as many heads as `heads` says.
int ReadHeadSize(const JsonField& heads, int hidden_size);

Activation ReadActivation(const JsonField& name, Activation if_absent);

}  // namespace weft::families
