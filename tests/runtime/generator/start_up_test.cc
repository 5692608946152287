// A whole model's start-up on the simulator, under a driver that a test can watch and break.
#include <cuda_runtime_api.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "kernels/cuda/cuda.h"
#include "kernels/cuda/fallbacks.h"
#include "kernels/cuda/ops/kernels.h"
#include "runtime/generator/generator.h"
#include "tests/gpusim/gpusim.h"
#include "tests/runtime/engine/drive.h"
#include "tests/runtime/model/runner.h"
#include "tests/runtime/model/tampering_backend.h"

namespace {

struct Driver {
  int recordings = 0;
  int replays = 0;
  int dependent_launches = 0;
  size_t bytes_per_graph = 0;
  std::map<cudaGraphExec_t, void*> graph_memory;
  bool loses_replays = false;
  std::function<bool(const cudaLaunchConfig_t&)> loses_launch;
} driver;

// As some of the proof's steps do, and its prefill does not.
bool SamplesTwoRows(const cudaLaunchConfig_t& launch) {
  return launch.blockDim.x == weft::cuda::kMostBlockThreads && launch.gridDim.x == 2;
}

}  // namespace

// The linker sends the back end's calls here.
extern "C" {
decltype(cudaGraphUpload) __real_cudaGraphUpload;
decltype(cudaGraphExecDestroy) __real_cudaGraphExecDestroy;
decltype(cudaGraphLaunch) __real_cudaGraphLaunch;
decltype(cudaLaunchKernelExC) __real_cudaLaunchKernelExC;

cudaError_t __wrap_cudaGraphUpload(cudaGraphExec_t graph, cudaStream_t stream) {
  ++driver.recordings;
  if (driver.bytes_per_graph == 0) return __real_cudaGraphUpload(graph, stream);
  return cudaMalloc(&driver.graph_memory[graph], driver.bytes_per_graph);
}

cudaError_t __wrap_cudaGraphExecDestroy(cudaGraphExec_t graph) {
  if (const auto memory = driver.graph_memory.extract(graph)) cudaFree(memory.mapped());
  return __real_cudaGraphExecDestroy(graph);
}

cudaError_t __wrap_cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  ++driver.replays;
  return driver.loses_replays ? cudaSuccess : __real_cudaGraphLaunch(graph, stream);
}

cudaError_t __wrap_cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function,
                                       void** arguments) {
  if (config->numAttrs > 0) ++driver.dependent_launches;
  if (driver.loses_launch && driver.loses_launch(*config)) return cudaSuccess;
  return __real_cudaLaunchKernelExC(config, function, arguments);
}
}

namespace weft {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::Not;

class StartUpTest : public testing::Test {
 protected:
  StartUpTest() {
    driver = {};
    gpusim::Reset();
  }

  // `after_check` can stage a failure that the kernels' own checks do not see.
  absl::Status Start(const std::function<void()>& after_check = {}) {
    device_.reset();
    const CudaOptions cuda{.switches = options_.cuda, .tuning = options_.cuda_tuning};
    auto backend =
        std::make_shared<TamperingBackend>(OpenCudaBackend(0, DType::kF16, cuda).backend);
    backend->after_check = after_check;
    testing::internal::CaptureStdout();
    auto device = DeviceModel::Load(backend, ModelFiles::Open(options_.model).value(), options_);
    log_ = testing::internal::GetCapturedStdout();
    if (!device.ok()) return device.status();
    device_ = *std::move(device);
    return absl::OkStatus();
  }

  // Each token and logprob of a reply that repeats itself.
  std::vector<double> Reply(int tokens) {
    Scheduler scheduler(device_->scheduling(options_));
    scheduler.Add(
        0, {.prompt = {5, 6, 7, 5, 6, 7, 5, 6, 7}, .max_tokens = tokens, .logprobs = true}, {});
    std::vector<double> reply;
    while (!scheduler.idle()) {
      for (const SequenceEvent& event : Drive(scheduler, *device_->pipeline)) {
        reply.push_back(event.result.chosen.token);
        reply.push_back(event.result.chosen.logprob);
      }
    }
    stats_ = scheduler.stats();
    return reply;
  }

  GeneratorOptions options_{.model = "tests/fixtures/models/llama-gptq",
                            .cuda = {.tuning = false},
                            .proof_tokens = 3,
                            .max_batch_tokens = 16,
                            .max_running = 2};
  std::unique_ptr<DeviceModel> device_;
  std::string log_;
  EngineStats stats_;
};

TEST_F(StartUpTest, EveryStepWithDraftsIsReplayedAndNoneIsRecordedWhileServing) {
  ASSERT_TRUE(Start().ok());
  EXPECT_EQ(log_, "");
  driver = {};
  const std::vector<double> replayed = Reply(24);
  EXPECT_GT(stats_.draft_tokens, 0);
  EXPECT_EQ(driver.replays, stats_.steps);
  EXPECT_EQ(driver.recordings, 0);

  driver = {};
  options_.cuda.graphs = false;
  options_.max_draft_tokens = 0;
  ASSERT_TRUE(Start().ok());
  EXPECT_EQ(Reply(24), replayed);
  EXPECT_EQ(driver.recordings + driver.replays, 0);
}

TEST_F(StartUpTest, ThePoolLeavesRoomForTheGraphs) {
  constexpr size_t kMebibyte = 1 << 20;
  gpusim::Reset({.memory_bytes = 200 * kMebibyte});
  driver.bytes_per_graph = 20 * kMebibyte;
  options_.gpu_memory_fraction = 1;
  options_.max_batch_tokens = options_.max_running = 16;
  ASSERT_TRUE(Start().ok());
  EXPECT_EQ(driver.graph_memory.size(), 5);
  const Backend& backend = *device_->backend;
  EXPECT_NEAR(backend.memory().available, backend.traits().reserved_bytes, kMebibyte);
}

TEST_F(StartUpTest, ServesWithoutGraphsIfTheyAreWrong) {
  ASSERT_TRUE(Start().ok());
  const std::vector<double> sound = Reply(2);
  const absl::Status status = Start([] { driver.loses_replays = true; });
  ASSERT_TRUE(status.ok()) << status;
  EXPECT_THAT(log_, AllOf(HasSubstr("the same bits in any batch: no position"),
                          HasSubstr("serving without CUDA graphs")));
  EXPECT_EQ(Reply(2), sound);
}

TEST_F(StartUpTest, ServesWithoutDependentLaunchIfItIsWrongAndKeepsTheGraphs) {
  gpusim::Reset({.chip = 90});
  options_.cuda.dependent_launch = false;
  ASSERT_TRUE(Start().ok());
  const std::vector<double> sound = Reply(2);
  EXPECT_EQ(driver.dependent_launches, 0);

  options_.cuda.dependent_launch = true;
  const absl::Status status = Start([] {
    driver.loses_launch = [](const auto& launch) {
      return launch.numAttrs > 0 && SamplesTwoRows(launch);
    };
  });
  ASSERT_TRUE(status.ok()) << status;
  EXPECT_THAT(log_, HasSubstr("serving without dependent launch, which is slower"));
  driver = {};
  EXPECT_EQ(Reply(2), sound);
  EXPECT_EQ(driver.dependent_launches, 0);
  EXPECT_EQ(driver.replays, stats_.steps);
}

class HopperStartUpTest : public StartUpTest {
 protected:
  HopperStartUpTest() {
    gpusim::Reset({.chip = 90});
    options_.cuda = {.dependent_launch = false};
    options_.cuda_tuning.prefers_sm90a = true;
  }
};

TEST_F(HopperStartUpTest, ServesWithoutSm90aKernelsIfTheyAreWrong) {
  // The prefill then takes wgmma, and the chunks mma.sync.
  options_.proof_tokens = options_.max_batch_tokens = 33;
  const absl::Status status =
      Start([] { gpusim::Configure({.chip = 90, .skip_kernel = "WithWgmma"}); });
  ASSERT_TRUE(status.ok()) << status;
  EXPECT_THAT(log_, HasSubstr("serving without sm_90a kernels, which is slower"));
  EXPECT_THAT(device_->backend->description(), HasSubstr("sm_90,"));
}

TEST_F(HopperStartUpTest, TheDeviceNamesSm90aAndTheFingerprintDoesNot) {
  options_.device = DeviceKind::kCuda;
  const ModelInfo with = Generator::Load(options_).value()->info();
  options_.cuda.sm90a = false;
  const ModelInfo without = Generator::Load(options_).value()->info();
  EXPECT_THAT(with.device, HasSubstr("sm_90a,"));
  EXPECT_THAT(without.device, HasSubstr("sm_90,"));
  EXPECT_EQ(with.fingerprint, without.fingerprint);
}

TEST(FallbacksTest, TurnOffOneThingAtATimeAndThenAll) {
  const auto names = [](const CudaSwitches& switches, int capability) {
    std::vector<std::string> all;
    for (const auto& fallback : cuda::FallbacksFrom(switches, capability)) {
      all.push_back(fallback.without);
    }
    return all;
  };
  EXPECT_THAT(names({}, 89),
              ElementsAre("tuned kernels", "CUDA graphs", "tuned kernels or CUDA graphs"));
  EXPECT_THAT(names({.graphs = false, .tuning = false}, 90), ElementsAre("dependent launch"));
  const std::vector<cuda::Fallback> hopper = cuda::FallbacksFrom({}, 90);
  ASSERT_EQ(hopper.size(), 5);
  EXPECT_THAT(hopper[1].switches, FieldsAre(true, true, true, /*sm90a=*/false));
  EXPECT_THAT(hopper[4].switches, FieldsAre(false, false, false, false));
}

TEST_F(StartUpTest, RefusesToServeIfNoFallbackHelps) {
  const absl::Status status = Start([] { driver.loses_launch = SamplesTwoRows; });
  EXPECT_EQ(status.code(), absl::StatusCode::kFailedPrecondition);
  EXPECT_THAT(std::string(status.message()),
              AllOf(HasSubstr("cuda:0"), HasSubstr("the same bits in any batch: position 2")));
  EXPECT_THAT(log_, AllOf(HasSubstr("trying without CUDA graphs"), Not(HasSubstr("serving"))));
}

TEST_F(StartUpTest, AFaultInTheProofIsNoMismatch) {
  const absl::Status status = Start([] { gpusim::Reset({.fail_at_launch = 30}); });
  EXPECT_THAT(std::string(status.message()), HasSubstr("cuda:0 failed while running"));
  EXPECT_EQ(log_, "");
}

}  // namespace
}  // namespace weft
