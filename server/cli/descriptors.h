#pragma once

#include <sys/resource.h>

namespace weft {

// Each HTTP stream needs one. The usual soft limit of 1,024 is for programs that call select().
inline void AllowAllDescriptors() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace weft
