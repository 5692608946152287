// Each connection takes a file descriptor, and all ports draw on the process's one supply.
#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <limits>

namespace weft {

// The usual soft limit of 1,024 is for programs that call select().
inline void AllowAllDescriptors() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

inline int DescriptorLimit() {
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<int>(std::min<rlim_t>(limit.rlim_cur, std::numeric_limits<int>::max()));
}

}  // namespace weft
