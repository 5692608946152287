// Memory, streams, graphs, settings and counters.
#include <algorithm>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <numeric>
#include <thread>

#include "tests/gpusim/selftest/simulator_test.h"

namespace weft::gpusim {
namespace {

class RuntimeTest : public SimulatorTest {
 protected:
  RuntimeTest() {
    cudaDeviceSynchronize();
    cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&other_stream_, cudaStreamNonBlocking);
    cudaEventCreate(&event_);
    cudaMallocHost(reinterpret_cast<void**>(&pinned_), 2 * sizeof(int));
  }

  ~RuntimeTest() override {
    Reset();
    cudaFreeHost(pinned_);
    cudaEventDestroy(event_);
    cudaStreamDestroy(other_stream_);
    cudaStreamDestroy(stream_);
  }

  cudaError_t Add(int amount, cudaStream_t stream) {
    return LaunchKernel(planted::Add, {.stream = stream}, data_.data(), amount);
  }
  void Fetch(int slot, cudaStream_t stream) {
    cudaMemcpyAsync(pinned_ + slot, data_.data(), sizeof(int), cudaMemcpyDeviceToHost, stream);
  }

  cudaStream_t stream_ = nullptr;
  cudaStream_t other_stream_ = nullptr;
  cudaEvent_t event_ = nullptr;
  int* pinned_ = nullptr;
};

TEST_F(RuntimeTest, FreshMemoryIsPoisoned) {
  EXPECT_EQ(DeviceArray<int>(10000).Download(), std::vector<int>(10000, -1));
  EXPECT_EQ(pinned_[0], -1);
  LaunchKernel(planted::CopyUnwrittenShared, {2, 1, 4}, data_.data());
  EXPECT_EQ(data_.Download().at(0), -1);
  EXPECT_EQ(data_.Download().at(1), -1);
}

TEST_F(RuntimeTest, AFillCoversExactlyItsRange) {
  const DeviceArray<char> bytes(100000);
  cudaMemset(bytes.data() + 5, 7, 70000);
  std::vector<char> expected(100000, '\xFF');
  std::fill_n(expected.begin() + 5, 70000, 7);
  EXPECT_EQ(bytes.Download(), expected);
  EXPECT_EQ(cudaMemset(bytes.data() + 5, 7, 99996), cudaErrorInvalidValue);
}

TEST_F(RuntimeTest, MemoryRunsOutAndComesBack) {
  Reset({.memory_bytes = 1 << 20});
  size_t available = 0;
  size_t total = 0;
  cudaMemGetInfo(&available, &total);
  EXPECT_EQ(total, 1 << 20);
  void* memory = nullptr;
  EXPECT_EQ(cudaMalloc(&memory, available + 1), cudaErrorMemoryAllocation);
  for (int round = 0; round < 2; ++round) {
    ASSERT_EQ(cudaMalloc(&memory, available), cudaSuccess);
    EXPECT_EQ(cudaFree(memory), cudaSuccess);
  }
  EXPECT_EQ(cudaFree(memory), cudaErrorInvalidValue);
}

TEST_F(RuntimeTest, TheSeedShufflesBlocks) {
  const auto order = [&](uint64_t seed) {
    Reset({.seed = seed});
    const DeviceArray<int> log(std::vector<int>(21));
    LaunchKernel(planted::RecordOrder, {20}, log.data());
    return log.Download();
  };
  std::vector<int> all(21);
  std::iota(all.begin(), all.end(), 0);
  EXPECT_TRUE(std::ranges::is_permutation(order(1), all));
  EXPECT_EQ(order(1), order(1));
  EXPECT_NE(order(1), order(2));
}

TEST_F(RuntimeTest, WorkWaitsForASynchronization) {
  for (const int slot : {0, 1}) {
    Add(5, stream_);
    Fetch(slot, stream_);
    if (slot == 0) cudaEventRecord(event_, stream_);
  }
  cudaStreamSynchronize(other_stream_);
  EXPECT_EQ(pinned_[0], -1);
  cudaEventSynchronize(event_);
  EXPECT_EQ(pinned_[0], 5);
  EXPECT_EQ(pinned_[1], -1);
  std::thread([&] { cudaStreamSynchronize(stream_); }).join();
  EXPECT_EQ(pinned_[1], 10);
}

TEST_F(RuntimeTest, OnlyPageableMemoryIsReadAtOnce) {
  int pageable = pinned_[0] = 1;
  cudaMemcpyAsync(data_.data(), &pageable, sizeof(int), cudaMemcpyHostToDevice, stream_);
  cudaMemcpyAsync(data_.data() + 1, pinned_, sizeof(int), cudaMemcpyHostToDevice, stream_);
  pageable = pinned_[0] = 2;
  cudaStreamSynchronize(stream_);
  EXPECT_EQ(data_.Download().at(0), 1);
  EXPECT_EQ(data_.Download().at(1), pageable);
}

TEST_F(RuntimeTest, StreamsAreOrderedOnlyByEvents) {
  Add(5, stream_);
  cudaEventRecord(event_, stream_);
  Fetch(0, other_stream_);
  cudaStreamWaitEvent(other_stream_, event_, 0);
  Fetch(1, other_stream_);
  cudaStreamSynchronize(other_stream_);
  EXPECT_EQ(pinned_[0], 0);
  EXPECT_EQ(pinned_[1], 5);
}

TEST_F(RuntimeTest, TheDefaultStreamWaitsForBlockingStreams) {
  cudaStream_t blocking = nullptr;
  cudaStreamCreate(&blocking);
  Add(1, blocking);
  Add(10, stream_);
  EXPECT_EQ(data_.Download().at(0), 1);
  cudaStreamDestroy(blocking);
}

TEST_F(RuntimeTest, AnEventHasATimeOnceItIsReached) {
  float milliseconds = -1;
  cudaEventRecord(event_, stream_);
  EXPECT_EQ(cudaEventElapsedTime(&milliseconds, event_, event_), cudaErrorNotReady);
  cudaEventSynchronize(event_);
  EXPECT_EQ(cudaEventElapsedTime(&milliseconds, event_, event_), cudaSuccess);
  EXPECT_EQ(milliseconds, 0);
}

TEST_F(RuntimeTest, EventsReadTheStagedClock) {
  Configure({.launch_time = [](std::string_view, size_t) { return 250; }});
  cudaEvent_t end = nullptr;
  cudaEventCreate(&end);
  cudaEventRecord(event_, stream_);
  Add(1, stream_);
  Add(1, stream_);
  cudaEventRecord(end, stream_);
  EXPECT_EQ(cudaEventQuery(end), cudaSuccess);
  float milliseconds = 0;
  cudaEventElapsedTime(&milliseconds, event_, end);
  EXPECT_EQ(milliseconds, 0.5f);
  cudaEventDestroy(end);
}

TEST_F(RuntimeTest, AKernelThatNeverEndsCanOnlyBePolled) {
  Configure({.hang_kernel = "weft::"});
  Add(1, stream_);
  cudaEventRecord(event_, stream_);
  for (int poll = 0; poll < 3; ++poll) EXPECT_EQ(cudaEventQuery(event_), cudaErrorNotReady);
  EXPECT_FALSE(LastFault());
  EXPECT_NE(cudaStreamSynchronize(stream_), cudaSuccess);
  EXPECT_EQ(LastFault().value().kind, FaultKind::kHang);
  Reset();
}

TEST_F(RuntimeTest, AGraphRunsOnlyWhenLaunched) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal);
  Add(5, stream_);
  Fetch(0, stream_);
  std::thread([] { EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess); }).join();
  ASSERT_EQ(cudaStreamEndCapture(stream_, &graph), cudaSuccess);
  cudaGraphInstantiate(&executable, graph, 0);
  cudaGraphDestroy(graph);
  cudaGraphLaunch(executable, stream_);
  cudaGraphLaunch(executable, stream_);
  cudaGraphExecDestroy(executable);
  EXPECT_EQ(cudaStreamSynchronize(stream_), cudaSuccess);
  EXPECT_EQ(pinned_[0], 10);
}

TEST_F(RuntimeTest, IllegalCallsInvalidateACapture) {
  void* pointer = nullptr;
  int host = 0;
  const std::function<cudaError_t()> calls[] = {
      [&] { return cudaMalloc(&pointer, 4); },
      [&] { return cudaMallocHost(&pointer, 4); },
      [&] { return cudaFree(data_.data()); },
      [&] { return cudaDeviceSynchronize(); },
      [&] { return cudaStreamSynchronize(stream_); },
      [&] { return cudaMemcpy(pinned_, data_.data(), 4, cudaMemcpyDeviceToHost); },
      [&] { return cudaMemcpyAsync(data_.data(), &host, 4, cudaMemcpyHostToDevice, stream_); },
      [&] { return cudaEventRecord(event_, stream_), cudaEventSynchronize(event_); }};
  for (const auto& call : calls) {
    Reset();
    cudaGraph_t graph = nullptr;
    cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal);
    EXPECT_EQ(call(), cudaErrorStreamCaptureUnsupported) << &call - calls;
    EXPECT_TRUE(Faulted(FaultKind::kCapture, "being captured"));
    EXPECT_EQ(cudaStreamEndCapture(stream_, &graph), cudaErrorStreamCaptureInvalidated);
  }
}

TEST_F(RuntimeTest, TheMachineIsChosen) {
  int number = 0;
  Reset({.chip = 90});
  cudaDeviceGetAttribute(&number, cudaDevAttrMultiProcessorCount, 0);
  EXPECT_EQ(number, 132);
  Reset({.chip = 75});
  EXPECT_EQ(Add(1, stream_), cudaErrorNoKernelImageForDevice);
  Reset({.chip = 0});
  EXPECT_EQ(cudaGetDeviceCount(&number), cudaErrorNoDevice);
  Reset({.driver_version = 0});
  EXPECT_EQ(cudaGetDeviceCount(&number), cudaErrorInsufficientDriver);
  Reset({.skip_kernel = "planted::Add"});
  EXPECT_EQ(Add(1, nullptr), cudaSuccess);
  EXPECT_EQ(data_.Download().at(0), 0);
}

TEST(SettingsTest, ComeFromTheEnvironment) {
  // The child starts afresh, and so reads them.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto print = [] {
    const Settings settings = CurrentSettings();
    std::cerr << settings.chip << " " << settings.memory_bytes << " " << settings.fail_at_launch;
    std::_Exit(0);
  };
  setenv("WEFT_GPUSIM_CHIP", "sm_86", 1);
  setenv("WEFT_GPUSIM_MEMORY_MB", "3", 1);
  setenv("WEFT_GPUSIM_FAIL_AT_LAUNCH", "9", 1);
  EXPECT_EXIT(print(), testing::ExitedWithCode(0), "86 3145728 9");
  setenv("WEFT_GPUSIM_CHIP", "H100", 1);
  EXPECT_EXIT(print(), testing::ExitedWithCode(1), "WEFT_GPUSIM_CHIP is 'H100'");
  for (const char* name :
       {"WEFT_GPUSIM_CHIP", "WEFT_GPUSIM_MEMORY_MB", "WEFT_GPUSIM_FAIL_AT_LAUNCH"}) {
    unsetenv(name);
  }
}

class CountersTest : public SimulatorTest {
 protected:
  CountersTest() { Reset({.count = true}); }

  static LaunchCounts OnlyLaunch() {
    EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
    const std::vector<LaunchCounts> launches = TakeLaunches();
    EXPECT_EQ(launches.size(), 1);
    return launches.at(0);
  }

  DeviceArray<int4> source_{1024};
};

// The ways of a conflict are those in the CUDA programming guide's figures.
TEST_F(CountersTest, SectorsAndConflictsOfWords) {
  for (const auto [stride, sectors, ways] :
       {std::array{1, 4, 1}, {2, 8, 2}, {3, 12, 1}, {32, 32, 32}, {0, 1, 1}}) {
    LaunchKernel(planted::StridedWords, {1, 32}, &source_.data()->x, data_.data(), stride, 1);
    const Counts total = OnlyLaunch().total;
    EXPECT_EQ(total.sectors_read, sectors) << stride;
    EXPECT_EQ(total.sectors_written, 4) << stride;
    EXPECT_EQ(total.bank_conflicts, 2 * (ways - 1)) << stride;
  }
}

TEST_F(CountersTest, VectorsConflictWithinAQuarterWarp) {
  for (const auto [stride, ways] : {std::array{1, 1}, {2, 2}, {9, 1}, {8, 8}}) {
    LaunchKernel(planted::StridedVectors, {1, 32}, source_.data(), data_.data(), stride, 1);
    EXPECT_EQ(OnlyLaunch().total.bank_conflicts, 2 * 4 * (ways - 1)) << stride;
  }
}

TEST_F(CountersTest, TrafficIsLaidToItsAllocationAndItsLoop) {
  LaunchKernel(planted::StridedVectors, {1, 32}, source_.data(), data_.data(), 1, 3);
  const LaunchCounts launch = OnlyLaunch();
  const auto source =
      std::ranges::find(launch.allocations, source_.data(), &AllocationCounts::address);
  ASSERT_NE(source, launch.allocations.end());
  EXPECT_EQ(source->sectors_read, 48);
  EXPECT_EQ(source->sectors_read_by_width[16], 48);
  EXPECT_EQ(source->distinct_sectors_read, 16);
  EXPECT_EQ(source->sectors_written, 0);
  for (const InstructionCounts& instruction : launch.instructions) {
    EXPECT_EQ(instruction.loops.size(), instruction.counts.instructions == 3) << instruction.opcode;
    EXPECT_EQ(instruction.global_load_bytes, instruction.opcode.starts_with("ld.global") ? 16 : 0);
  }
}

TEST_F(CountersTest, MmasAndWorkingBlocks) {
  LaunchKernel(planted::TwoMmas, {10, 64}, reinterpret_cast<float*>(data_.data()), 3);
  const LaunchCounts launch = OnlyLaunch();
  EXPECT_EQ(launch.kernel, "weft::gpusim::planted::TwoMmas(float*, int)");
  EXPECT_EQ(launch.grid[0], 10);
  EXPECT_EQ(launch.blocks_run, 10);
  EXPECT_EQ(launch.working_blocks, 3);
  EXPECT_EQ(launch.total.mmas, 3 * 2 * 2);

  Configure({.count = true, .block_limit = 4});
  LaunchKernel(planted::TwoMmas, {10, 64}, reinterpret_cast<float*>(data_.data()), 10);
  EXPECT_EQ(OnlyLaunch().total.mmas, 4 * 2 * 2);
}

}  // namespace
}  // namespace weft::gpusim
