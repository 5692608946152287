#pragma once

#include <string>

#include "tests/gpusim/gpusim.h"

namespace weft::gpusim {

// Thrown where a fault is found, given its place on the way up, and caught at the runtime's API.
struct Failure {
  FaultKind kind;
  std::string message;
  int other_instruction = -1;  // The earlier half of a race.
};

[[gnu::format(printf, 1, 2)]] std::string Format(const char* format, ...);

[[noreturn, gnu::cold, gnu::format(printf, 2, 3)]] void Fail(FaultKind kind, const char* format,
                                                             ...);

}  // namespace weft::gpusim
