// The one simulated GPU, and the way into it from the runtime's API.
#pragma once

#include <driver_types.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "tests/gpusim/exec/global_memory.h"
#include "tests/gpusim/exec/launch.h"
#include "tests/gpusim/gpusim.h"
#include "tests/gpusim/runtime/chips.h"
#include "tests/gpusim/runtime/registry.h"
#include "tests/gpusim/runtime/streams.h"

namespace weft::gpusim {

class Block;

struct Device {
  // Never destroyed, since static destructors may still free device memory.
  static Device& Get();

  Device();
  ~Device();

  const Chip& chip() const { return *FindChip(settings.chip); }
  Instant Now() const { return settings.launch_time ? staged_time : Instant::clock::now(); }

  // A fault in here sticks.
  void Run(const Launch& launch);

  std::mutex mutex;  // Guards all that follows.
  Settings settings;
  GlobalMemory memory;
  std::map<const std::byte*, uint64_t> pinned;  // From host memory to its address on the device.
  Registry registry{memory};
  Streams streams;
  std::unique_ptr<Block> block;
  int64_t launches_run = 0;
  Instant staged_time;
  std::vector<LaunchCounts> counts;
  std::optional<Fault> fault;
  cudaError_t sticky_error = cudaSuccess;
};

// Runs the body of an API call under the device's lock, and turns what it throws into the result.
cudaError_t Call(const std::function<void(Device&)>& body);

// This thread's, as cudaGetLastError gives it.
cudaError_t& LastError();

inline void RefuseUnless(bool valid, cudaError_t error = cudaErrorInvalidValue) {
  if (!valid) throw Refusal{error};
}

}  // namespace weft::gpusim
