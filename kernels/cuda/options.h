#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

// The ways in which the CUDA back end gains speed. None changes a bit of any result, so turning one
// off shows whether it is the cause of a mismatch.
struct CudaSwitches {
  bool graphs = true;
  bool dependent_launch = true;  // From sm_90 on, a kernel starts while the one before it ends.
  bool tuning = true;            // If off, every kernel is the default one, on mma.sync.
  bool sm90a = true;             // Whether tuning may choose the kernels that only Hopper has.
};

struct CudaTuning {
  // No run starts after this, which leaves the last one time to end within 3 seconds.
  std::chrono::duration<double> budget{2.5};
  // A run that takes longer is taken to hang.
  std::chrono::duration<double> patience{5};
  // Work that was not timed takes an sm_90a kernel if there is one, so that tests reach them.
  bool prefers_sm90a = false;
  std::vector<std::string> avoided;  // Candidates that are dropped from the start.
  // Called when a candidate has left CUDA unusable to this process. It should start another that
  // avoids the candidate. If it returns, the back end has failed.
  std::function<void(const std::string& candidate)> start_again = [](const std::string&) {};
};

struct CudaOptions {
  using Log = std::function<void(std::string_view line)>;

  CudaSwitches switches;
  Log log_info = [](std::string_view /*line*/) {};
  Log log_warning = [](std::string_view /*line*/) {};
  CudaTuning tuning;
};

}  // namespace weft
