#pragma once

#include <functional>
#include <string_view>

namespace weft {

// The ways in which the CUDA back end gains speed. None changes a bit of any result, so turning one
// off shows whether it is the cause of a mismatch.
struct CudaSwitches {
  bool graphs = true;
  bool dependent_launch = true;  // From sm_90 on, a kernel starts while the one before it ends.
  bool tuning = true;            // If off, every kernel is the default one, on mma.sync.
  bool sm90a = true;             // Whether tuning may choose the kernels that only Hopper has.
};

struct CudaOptions {
  using Log = std::function<void(std::string_view line)>;

  CudaSwitches switches;
  Log log_info = [](std::string_view /*line*/) {};
  Log log_warning = [](std::string_view /*line*/) {};
};

}  // namespace weft
