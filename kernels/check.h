#pragma once

#include <cstdio>
#include <cstdlib>

// Aborts on a broken invariant. Bad input from a user never reaches one of these.
#define WEFT_CHECK(condition) \
  ((condition) ? void() : ::weft::AbortOnBrokenInvariant(#condition, __FILE__, __LINE__))

namespace weft {

[[noreturn]] inline void AbortOnBrokenInvariant(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "%s:%d: broken invariant: %s\n", file, line, condition);
  std::abort();
}

}  // namespace weft
