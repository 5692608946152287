// What tests may ask of the simulator, beside the CUDA runtime calls that it stands in for.
// Every function may be called from any thread.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::gpusim {

// A program starts with these defaults, or with the environment variables named.
struct Settings {
  // WEFT_GPUSIM_CHIP: 75, 80, 86, 89, 90 or 100, with or without "sm_". 0 means no GPU.
  int chip = 80;
  size_t memory_bytes = size_t{2} << 30;  // WEFT_GPUSIM_MEMORY_MB. Only what is touched is real.
  uint64_t seed = 1;                      // WEFT_GPUSIM_SEED: the order of blocks and of warps.
  int64_t fail_at_launch = 0;             // WEFT_GPUSIM_FAIL_AT_LAUNCH: counted from 1; 0 is never.
  // WEFT_GPUSIM_DRIVER: as cudaDriverGetVersion gives it, so 0 for none. Unset: the runtime's.
  std::optional<int> driver_version;
  // WEFT_GPUSIM_SKIP_KERNEL: kernels whose names contain this do nothing, and so give wrong
  // results.
  std::string skip_kernel;
  // WEFT_GPUSIM_FAULT_KERNEL and WEFT_GPUSIM_HANG_KERNEL: likewise, those that fault, and those
  // that never end. A host that only polls for the latter meets no fault.
  std::string fault_kernel;
  std::string hang_kernel;
  std::optional<size_t> l2_bytes;  // WEFT_GPUSIM_L2_KB: the size reported, if not the chip's.
  // The microseconds that a launch takes by the clock of events, which is otherwise the host's.
  // WEFT_GPUSIM_LAUNCH_US gives all launches the same.
  std::function<double(std::string_view kernel, size_t dynamic_shared_bytes)> launch_time;
  bool count = false;  // Keeps a LaunchCounts for each launch.
  // Runs only this many blocks of a launch, picked by the seed, so that results are incomplete.
  int64_t block_limit = INT64_MAX;
  // Turns off the checks of ordering in shared memory, for others' kernels that would fail them.
  bool allow_shared_races = false;
};

// Drops queued work, counts and the fault, and counts launches from 1 again. Allocations stay.
void Reset(const Settings& settings = {});
// Changes the settings and nothing else.
void Configure(const Settings& settings);
Settings CurrentSettings();

enum class FaultKind {
  kUnsupported,  // An instruction, modifier or directive that the simulator does not know.
  kOutOfBounds,
  kMisaligned,
  kWrongSide,  // A host pointer on the device, or the reverse.
  kSharedRace,
  kGlobalRace,
  kMissingWait,   // For a copy or a wgmma.
  kMissingFence,  // A wgmma.fence or a fence.proxy.async.
  kEarlyAccess,   // One that griddepcontrol.wait does not hold back.
  kBadMbarrier,
  kBadSetmaxnreg,
  kDivergence,
  kTrap,
  kHang,
  kLaunchLimit,
  kCapture,  // A call that is illegal while a graph is captured.
  kInjected,
};

struct Fault {
  FaultKind kind;
  std::string message;  // Also written to stderr.
};

// A fault in a kernel sticks, as on a GPU: every later call fails, until Reset.
std::optional<Fault> LastFault();

inline constexpr int kSectorBytes = 32;

// Counts are of warps, not threads. A sector counts once for each warp instruction that touches it:
// there is no cache.
struct Counts {
  uint64_t instructions = 0;
  uint64_t mmas = 0;  // A warp's part of a wgmma counts as its worth in m16n8k16.
  uint64_t sectors_read = 0;
  uint64_t sectors_written = 0;
  uint64_t bank_conflicts = 0;  // Passes over shared memory beyond the fewest possible.
  uint64_t wgmma_flop = 0;
  // Bulk copies count among the sectors too, as loads and stores of 16 bytes.
  uint64_t bulk_bytes_read = 0;
  uint64_t bulk_bytes_written = 0;
  // Instructions other than wgmma.* that a warp ran before it had waited for all its wgmmas.
  uint64_t instructions_under_wgmma = 0;

  Counts& operator+=(const Counts& other);
};

struct InstructionCounts {
  std::string opcode;  // With its modifiers.
  std::string source;  // "file:line", then each line that it was inlined at.
  // The first instruction of each loop that holds this one, outermost first.
  std::vector<int> loops;
  int global_load_bytes = 0;  // For each thread; 0 unless it read global memory.
  Counts counts;
};

struct AllocationCounts {
  const void* address = nullptr;
  size_t bytes = 0;
  uint64_t sectors_read = 0;
  uint64_t distinct_sectors_read = 0;
  uint64_t sectors_written = 0;
  std::array<uint64_t, 17> sectors_read_by_width = {};  // By the bytes that each thread loaded.
};

struct LaunchCounts {
  std::string kernel;  // Demangled.
  std::array<uint32_t, 3> grid = {};
  std::array<uint32_t, 3> block = {};
  size_t shared_bytes = 0;
  int64_t blocks_run = 0;
  int64_t working_blocks = 0;  // Those that ran an mma or wrote to global memory.
  Counts total;
  std::vector<InstructionCounts> instructions;  // In the order of the PTX.
  std::vector<AllocationCounts> allocations;
};

// The launches that have run since the last call, in order. Synchronize first.
std::vector<LaunchCounts> TakeLaunches();

// The PTX of every .cu file in this program.
std::vector<std::string_view> EmbeddedPtx();

}  // namespace weft::gpusim
