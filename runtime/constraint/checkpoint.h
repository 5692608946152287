// How work on a constraint is stopped from deep within it, whether in XGrammar or here.
#pragma once

#include <cstdint>

#include "runtime/constraint/fair_threads.h"

namespace weft::constraint {

// FairThreads::Stopped has the cause. It is no std::exception, which XGrammar would catch, and it
// never leaves runtime/constraint.
struct Interrupted {};

inline void Checkpoint() {
  if (!FairThreads::Yield().ok()) throw Interrupted();
}

// Passes a checkpoint every so many steps.
inline void CountSteps(int64_t steps) {
  constexpr int64_t kStepsApart = 1 << 12;
  thread_local int64_t taken = 0;
  taken += steps;
  if (taken < kStepsApart) return;
  taken = 0;
  Checkpoint();
}

}  // namespace weft::constraint
