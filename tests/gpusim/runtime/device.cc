#include "tests/gpusim/runtime/device.h"

#include <cuda_runtime_api.h>

#include <charconv>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "tests/gpusim/exec/block.h"
#include "tests/gpusim/failure.h"

namespace weft::gpusim {
namespace {

[[noreturn]] void ExitOnBadSetting(const std::string& problem) {
  std::fprintf(stderr, "gpusim: %s\n", problem.c_str());
  std::_Exit(EXIT_FAILURE);
}

uint64_t FromEnvironment(const char* name, uint64_t fallback) {
  const char* value = std::getenv(name);
  if (value == nullptr) return fallback;
  std::string_view text = value;
  if (text.starts_with("sm_")) text.remove_prefix(3);
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || *end != '\0') {
    ExitOnBadSetting(Format("%s is '%s', not a whole number", name, value));
  }
  return number;
}

void CheckChip(const Settings& settings) {
  if (settings.chip != 0 && FindChip(settings.chip) == nullptr) {
    ExitOnBadSetting(
        Format("there is no chip sm_%d: take 75, 80, 86, 89, 90 or 100", settings.chip));
  }
}

cudaError_t ErrorOf(FaultKind kind, bool in_kernel) {
  switch (kind) {
    case FaultKind::kUnsupported:
      return cudaErrorInvalidPtx;
    case FaultKind::kOutOfBounds:
    case FaultKind::kWrongSide:
    case FaultKind::kInjected:
      return in_kernel ? cudaErrorIllegalAddress : cudaErrorInvalidValue;
    case FaultKind::kMisaligned:
      return cudaErrorMisalignedAddress;
    case FaultKind::kLaunchLimit:
      return cudaErrorInvalidConfiguration;
    case FaultKind::kCapture:
      return cudaErrorStreamCaptureUnsupported;
    default:
      return cudaErrorLaunchFailure;
  }
}

}  // namespace

Device& Device::Get() {
  static Device& device = *new Device;
  return device;
}

Device::Device() : block(std::make_unique<Block>(memory)) {
  settings.chip = FromEnvironment("WEFT_GPUSIM_CHIP", settings.chip);
  settings.memory_bytes = FromEnvironment("WEFT_GPUSIM_MEMORY_MB", settings.memory_bytes >> 20)
                          << 20;
  settings.seed = FromEnvironment("WEFT_GPUSIM_SEED", settings.seed);
  settings.fail_at_launch = FromEnvironment("WEFT_GPUSIM_FAIL_AT_LAUNCH", 0);
  settings.driver_version = FromEnvironment("WEFT_GPUSIM_DRIVER", CUDART_VERSION);
  if (const char* name = std::getenv("WEFT_GPUSIM_SKIP_KERNEL")) settings.skip_kernel = name;
  if (const char* name = std::getenv("WEFT_GPUSIM_FAULT_KERNEL")) settings.fault_kernel = name;
  if (const char* name = std::getenv("WEFT_GPUSIM_HANG_KERNEL")) settings.hang_kernel = name;
  if (const size_t kb = FromEnvironment("WEFT_GPUSIM_L2_KB", 0)) settings.l2_bytes = kb << 10;
  if (const double time = FromEnvironment("WEFT_GPUSIM_LAUNCH_US", 0); time > 0) {
    settings.launch_time = [time](std::string_view, size_t) { return time; };
  }
  CheckChip(settings);
}

Device::~Device() = default;

void Device::Run(const Launch& launch) {
  const Program& program = *launch.program;
  const auto is_named = [&](const std::string& part) {
    return !part.empty() && program.name.find(part) != std::string::npos;
  };
  if (settings.launch_time) {
    staged_time += std::chrono::nanoseconds(
        std::llround(1000 * settings.launch_time(program.name, launch.dynamic_shared_bytes)));
  }
  if (is_named(settings.skip_kernel)) return;
  if (is_named(settings.hang_kernel)) throw Endless();
  std::optional<Counters> counters;
  if (settings.count) counters.emplace(program, memory);
  try {
    if (++launches_run == settings.fail_at_launch || is_named(settings.fault_kernel)) {
      Fail(FaultKind::kInjected, "an injected fault at launch %" PRId64 "\n  kernel %s",
           launches_run, program.name.c_str());
    }
    block->RunGrid(launch, (settings.seed << 32) + launches_run, settings.block_limit,
                   counters ? &*counters : nullptr);
  } catch (const Failure& failure) {
    sticky_error = ErrorOf(failure.kind, true);
    streams.DropWork();
    throw;
  }
  if (!counters) return;
  LaunchCounts& finished = counts.emplace_back(counters->Finish());
  finished.grid = launch.grid;
  finished.block = launch.block;
  finished.shared_bytes = program.static_shared_bytes + launch.dynamic_shared_bytes;
}

cudaError_t& LastError() {
  thread_local cudaError_t error = cudaSuccess;
  return error;
}

cudaError_t Call(const std::function<void(Device&)>& body) {
  Device& device = Device::Get();
  const std::lock_guard lock(device.mutex);
  try {
    const int driver = device.settings.driver_version.value_or(CUDART_VERSION);
    RefuseUnless(driver / 1000 >= CUDART_VERSION / 1000, cudaErrorInsufficientDriver);
    RefuseUnless(device.settings.chip != 0, cudaErrorNoDevice);
    RefuseUnless(device.sticky_error == cudaSuccess, device.sticky_error);
    try {
      body(device);
    } catch (const Endless&) {
      Fail(FaultKind::kHang, "the host waits for a kernel that never ends");
    }
    return cudaSuccess;
  } catch (const Refusal& refusal) {
    return LastError() = refusal.error;
  } catch (const Failure& failure) {
    std::fprintf(stderr, "gpusim: %s\n", failure.message.c_str());
    device.fault = {failure.kind, failure.message};
    return LastError() = ErrorOf(failure.kind, device.sticky_error != cudaSuccess);
  }
}

void Reset(const Settings& settings) {
  Device& device = Device::Get();
  const std::lock_guard lock(device.mutex);
  CheckChip(settings);
  device.settings = settings;
  device.streams.DropWork();
  device.launches_run = 0;
  device.counts.clear();
  device.fault.reset();
  device.sticky_error = LastError() = cudaSuccess;
}

void Configure(const Settings& settings) {
  const std::lock_guard lock(Device::Get().mutex);
  CheckChip(settings);
  Device::Get().settings = settings;
}

Settings CurrentSettings() {
  const std::lock_guard lock(Device::Get().mutex);
  return Device::Get().settings;
}

std::optional<Fault> LastFault() {
  const std::lock_guard lock(Device::Get().mutex);
  return Device::Get().fault;
}

std::vector<LaunchCounts> TakeLaunches() {
  const std::lock_guard lock(Device::Get().mutex);
  return std::exchange(Device::Get().counts, {});
}

std::vector<std::string_view> EmbeddedPtx() {
  const std::lock_guard lock(Device::Get().mutex);
  return Device::Get().registry.AllPtx();
}

}  // namespace weft::gpusim
