#pragma once

#include "tests/gpusim/exec/decoder.h"

namespace weft::gpusim {

// Takes the modifiers that loads, stores and atomics share: all of MemoryMode but the size.
inline MemoryMode TakeMemoryMode(Decoder& decoder) {
  constexpr Space kSpaces[] = {Space::kGeneric, Space::kGlobal, Space::kGlobal,   Space::kShared,
                               Space::kShared,  Space::kLocal,  Space::kParameter};
  MemoryMode mode;
  mode.space = kSpaces[1 + decoder.TakeOneOf(
                               {"global", "const", "shared", "shared::cta", "local", "param"})];
  if (decoder.TakeOneOf({"volatile", "cg", "cv"}) >= 0) mode.coherence = Coherence::kUncached;
  if (decoder.Take("nc")) mode.coherence = Coherence::kReadOnly;
  const int order = decoder.TakeOneOf({"relaxed", "acquire", "release", "acq_rel"});
  const bool beyond_block = decoder.TakeOneOf({"cta", "gpu", "sys"}) != 0;
  if (order >= 0) mode.coherence = Coherence::kAtomic;
  mode.acquires = beyond_block && (order == 1 || order == 3);
  mode.releases = beyond_block && order >= 2;
  return mode;
}

}  // namespace weft::gpusim
