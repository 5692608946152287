// What only the CPU back end has. Its operations are tested with every other's, one folder up.
#include "kernels/cpu/cpu.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <latch>
#include <thread>

#include "kernels/cpu/system.h"
#include "kernels/cpu/thread_pool.h"
#include "tests/kernels/compare.h"
#include "tests/support/random.h"

namespace weft::cpu {
namespace {

constexpr size_t kMebibyte = size_t{1} << 20;

std::unique_ptr<Backend> Open(int threads = 2) {
  return OpenCpuBackend(SupportedInstructionSets().front(), threads);
}

HostMatrix Multiply(Backend& backend, const LinearLayer& layer, const HostMatrix& in, int outputs) {
  const auto from = ToDevice(backend, DType::kF32, in);
  const auto to = backend.Allocate(DType::kF32, in.rows, outputs);
  RunStep(backend, BatchOfRows(in.rows),
          [&](Step& step) { step.Linear(layer, from->tensor(), to->tensor(), Combine::kAdd); });
  return ToHost(backend, to->tensor());
}

TEST(ThreadPoolTest, RunsEachTaskOnce) {
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    for (int loop = 0; loop < 2000; ++loop) {
      // Plain data, so that ThreadSanitizer sees any missing order.
      std::vector<int> runs(loop % 23);
      std::vector<int> by_thread(threads);
      pool.ForEach(static_cast<int>(runs.size()), [&](int task, int thread) {
        ++runs[task];
        ++by_thread.at(thread);
      });
      ASSERT_EQ(runs, std::vector(runs.size(), 1));
    }
  }
}

TEST(ThreadPoolTest, OthersTakeOverFromAThreadThatIsHeldUp) {
  ThreadPool pool(2);
  std::latch others_done(99);
  std::atomic<int> runs = 0;
  pool.ForEach(100, [&](int /*task*/, int /*thread*/) {
    runs++ == 0 ? others_done.wait() : others_done.count_down();
  });
  EXPECT_EQ(runs, 100);
}

TEST(ThreadPoolTest, SleepsWhenIdleAndWakesForWork) {
  ThreadPool pool(3);
  pool.ForEach(9, [](int /*task*/, int /*thread*/) {});
  const std::clock_t start = std::clock();
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  EXPECT_LT(std::clock() - start, CLOCKS_PER_SEC / 50);

  std::latch all_awake(3);
  pool.ForEach(3, [&](int /*task*/, int /*thread*/) { all_awake.arrive_and_wait(); });
}

class SystemTest : public testing::Test {
 protected:
  void SetUp() override { Write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 7000 kB\n"); }
  void TearDown() override { std::filesystem::remove_all(root_); }

  void Write(const std::string& name, const std::string& text) {
    const std::filesystem::path path = root_ + "/" + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text;
  }

  const std::string root_ = testing::TempDir() + "weft_system_" + std::to_string(getpid());
};

TEST_F(SystemTest, WithoutLimits) {
  Write("proc/self/cgroup", "1:cpu:/\n0::/\n");
  Write("sys/fs/cgroup/memory.max", "max\n");
  Write("sys/fs/cgroup/cpu.max", "max 100000\n");
  Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  Write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(SystemMemory(root_).total, 9000 * 1024);
  EXPECT_EQ(SystemMemory(root_).available, 7000 * 1024);
  EXPECT_EQ(ProcessorQuota(root_), std::nullopt);
}

TEST_F(SystemTest, Version2TakesTheTightestAncestor) {
  Write("proc/self/cgroup", "0::/pod/app\n");
  Write("sys/fs/cgroup/pod/app/memory.max", "8000\n");
  Write("sys/fs/cgroup/pod/app/cpu.max", "800000 100000\n");
  Write("sys/fs/cgroup/pod/memory.max", "5000\n");
  Write("sys/fs/cgroup/pod/memory.current", "4000\n");
  Write("sys/fs/cgroup/pod/memory.stat", "anon 1000\ninactive_file 2000\nactive_file 500\n");
  Write("sys/fs/cgroup/pod/cpu.max", "125000 50000\n");
  EXPECT_EQ(SystemMemory(root_).total, 5000);
  EXPECT_EQ(SystemMemory(root_).available, 3500);
  EXPECT_EQ(ProcessorQuota(root_), 3);
}

TEST_F(SystemTest, Version1InAContainerThatSeesOnlyItsOwnGroup) {
  Write("proc/self/cgroup", "4:memory:/docker/a\n3:cpuset:/\n2:cpu,cpuacct:/docker/a\n");
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
  Write("sys/fs/cgroup/memory/memory.usage_in_bytes", "5200\n");
  Write("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 700\n");
  Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "20000\n");
  Write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(SystemMemory(root_).available, 500);
  EXPECT_EQ(ProcessorQuota(root_), 1);
}

TEST(CpuBackendTest, TouchesNoCacheOrSlotBeforeItIsUsed) {
  const auto resident_bytes = [] {
    size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    return pages * getpagesize();
  };
  const auto backend = Open();
  const size_t before = resident_bytes();
  const auto cache = backend->CreateKvCache({32, 512, 8, 128});
  const auto pipeline = backend->CreatePipeline({{512, 256, 8192}, {{32, 8, 128}}, 150000}, {});
  EXPECT_EQ(cache->bytes(), 1024 * kMebibyte);
  EXPECT_LT(resident_bytes(), before + 16 * kMebibyte);
}

TEST(CpuBackendTest, LackOfMemorySticksAndLaterCallsAreSafe) {
  const auto backend = Open();
  backend->CreateKvCache({1 << 10, 1 << 30, 8, 128});
  ASSERT_TRUE(backend->failure().value_or("").starts_with("no memory for the KV cache ("));

  const auto layer = backend->Load(LinearWeights{Random(1).Quantized({32, 8})});
  Multiply(*backend, *layer, HostMatrix(1, 32), 8);
  const Batch batch = BatchOfRows(1);
  const auto pipeline = backend->CreatePipeline(ShapeFor(batch), [](Step&) { ADD_FAILURE(); });
  pipeline->Submit(batch);
  EXPECT_FALSE(pipeline->Wait().has_value());
}

TEST(CpuBackendTest, HoldsWeightsCompactly) {
  const auto bits_per_weight = [](const QuantizedSpec& spec) {
    const auto backend = Open();
    const size_t bytes = backend->Load(LinearWeights{Random(1).Quantized(spec)})->bytes();
    return 8.0 * bytes / spec.inputs / spec.outputs;
  };
  EXPECT_EQ(bits_per_weight({256, 32, 4, 128}), 4.125);
  EXPECT_EQ(bits_per_weight({256, 32, 4, 128, false}), 4.25);
  EXPECT_EQ(bits_per_weight({256, 32, 4, 32}), 4.5);
  EXPECT_EQ(bits_per_weight({256, 32, 8, 128}), 8.125);
}

TEST(CpuBackendTest, HoldsMinifloatsAndExpertsCompactly) {
  const auto backend = Open();
  const auto bits_per_weight = [&](Minifloat format) {
    ExpertWeights weights{{.chosen = 1, .gains = {1, 1}}};
    weights.up.assign(2, {Random(1).Minifloats(256, 256, format), {}, Activation::kSiluGate});
    weights.down.assign(2, {Random(1).Minifloats(128, 256, format)});
    return 8.0 * (backend->Load(weights)->bytes() - 2 * sizeof(float)) / (2 * 384 * 256);
  };
  EXPECT_EQ(bits_per_weight(Minifloat::kFp8), 8.25);
  EXPECT_EQ(bits_per_weight(Minifloat::kMxFp4), 4.25);
  EXPECT_DOUBLE_EQ(bits_per_weight(Minifloat::kNvFp4), 4.5 + 2 * 32.0 / 384);
}

// Experts of two layers share the scratch memory, and those of one layer may be packed differently.
TEST(CpuBackendTest, UnlikeExpertsGiveWhatTheirLinearLayersDo) {
  constexpr int kRows = 300;
  Random random(1);
  const auto backend = Open(3);
  const HostMatrix in = random.Values(kRows, 96);
  const auto from = ToDevice(*backend, DType::kF32, in);
  for (const auto& [experts, width] : {std::pair{5, 160}, {3, 32}}) {
    ExpertWeights weights{{.chosen = 1, .gains = std::vector(experts, 1.0f)}};
    for (int i = 0; i < experts; ++i) {
      weights.up.push_back({random.Quantized({96, 2 * width, 4, 32, i % 2 == 0, i % 3 == 0}),
                            {},
                            Activation::kSiluGate});
      weights.down.push_back({random.Quantized({width, 96, 4, 32, i % 3 == 0, i % 2 == 0})});
    }
    const auto layer = backend->Load(weights);
    const HostMatrix logits = random.Values(kRows, experts);
    const auto scores = ToDevice(*backend, DType::kF32, logits);
    const auto to = backend->Allocate(DType::kF32, kRows, 96);
    RunStep(*backend, BatchOfRows(kRows), [&](Step& step) {
      step.Experts(*layer, scores->tensor(), from->tensor(), to->tensor(), Combine::kStore);
    });
    HostMatrix expected(kRows, 96);
    for (int i = 0; i < experts; ++i) {
      const HostMatrix gated = Multiply(*backend, *backend->Load(weights.up[i]), in, width);
      const HostMatrix out = Multiply(*backend, *backend->Load(weights.down[i]), gated, 96);
      for (int row = 0; row < kRows; ++row) {
        if (reference::Route(weights.routing, logits[row])[0].expert != i) continue;
        std::ranges::copy(out[row], expected[row].begin());
      }
    }
    EXPECT_TRUE(Equal(ToHost(*backend, to->tensor()), expected));
  }
}

TEST(CpuBackendTest, AnOutlierCoarsensOnlyItsOwnBlock) {
  const auto backend = Open();
  for (const int bits : {4, 8}) {
    // The first block's weights are 0, so the outlier itself adds nothing.
    Random random(1);
    QuantizedMatrix matrix = random.Quantized({128, 16, bits, 128});
    std::fill_n(matrix.codes.begin(), bits * 16, bits == 4 ? 0x88888888 : 0x80808080);
    const auto layer = backend->Load(LinearWeights{matrix});
    HostMatrix in = random.Values(1, 128);
    const HostMatrix plain = Multiply(*backend, *layer, in, 16);
    in[0][5] = 1000;
    // What is left is the rounding of f32 sums that hold 1000 times a weight of up to 1/4.
    EXPECT_TRUE(Near(Multiply(*backend, *layer, in, 16), plain,
                     [](int, int) { return 8 * 250 * 0x1p-24; }));
  }
}

// Too large for the simulator: several bands of rows, each cut into tasks.
TEST(CpuBackendTest, RowsDoNotDependOnBands) {
  Random random(1);
  const HostMatrix in = random.Values(157, 3360);
  const auto backend = Open(3);
  constexpr int kOutputs = 211;  // A lone row takes some panels as streams, and others alone.
  for (const Matrix& matrix : std::vector<Matrix>{
           random.Quantized({3360, kOutputs, 4, 128, false}),
           random.Quantized({3360, kOutputs, 8, 128}), random.Dense(3360, kOutputs, DType::kBF16),
           random.Minifloats(3360, kOutputs, Minifloat::kFp8),
           random.Minifloats(3360, kOutputs, Minifloat::kMxFp4),
           random.Minifloats(3360, kOutputs, Minifloat::kNvFp4)}) {
    const auto layer = backend->Load(LinearWeights{matrix});
    const HostMatrix whole = Multiply(*backend, *layer, in, kOutputs);
    for (int row = 0; row < in.rows; row += 13) {
      EXPECT_TRUE(SameBits(Multiply(*backend, *layer, RowsOf(in, row, 1), kOutputs),
                           RowsOf(whole, row, 1)));
    }
  }
}

TEST(CpuBackendTest, DrawsFromALargeFlatVocabulary) {
  constexpr int kVocabulary = 150001;
  Random random(1);
  const HostMatrix logits = random.Values(1, kVocabulary);
  const auto backend = Open();
  const auto buffer = ToDevice(*backend, DType::kF32, logits);
  Batch batch = BatchOfRows(1);
  const auto pipeline = backend->CreatePipeline(
      ShapeFor(batch, {}, kVocabulary), [&](Step& step) { step.Sample(buffer->tensor(), 0); });
  for (const int32_t top_k : {0, 3000, 100000}) {
    batch.samples = {
        {.draw = random.Bits(), .sampling = {.temperature = 1, .top_k = top_k, .top_p = 0.7}}};
    EXPECT_EQ(RunBatch(*pipeline, batch).at(0).chosen.token,
              reference::Sample(logits[0], batch.samples[0], {}, {}).chosen.token);
  }
}

}  // namespace
}  // namespace weft::cpu
