#pragma once

namespace weft {

struct ProcessUsage {
  double resident_bytes = 0;  // Zero where there is no /proc.
  double cpu_seconds = 0;
};

ProcessUsage MeasureProcess();

}  // namespace weft
