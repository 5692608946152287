#include "server/metrics/process.h"

#include <unistd.h>

#include <ctime>
#include <fstream>

namespace weft {

ProcessUsage MeasureProcess() {
  double mapped_pages = 0;
  double resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return {.resident_bytes = resident_pages * getpagesize(),
          .cpu_seconds = static_cast<double>(std::clock()) / CLOCKS_PER_SEC};
}

}  // namespace weft
