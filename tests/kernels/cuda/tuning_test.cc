// Backend::Tune, on a simulated GPU whose times, faults and wrong results are staged.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kernels/cuda/cuda.h"
#include "kernels/cuda/tuning/survey.h"
#include "tests/gpusim/gpusim.h"
#include "tests/kernels/compare.h"
#include "tests/support/random.h"
#include "tests/support/steps.h"

namespace weft {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::Optional;

// Parts of the kernels' names in C++.
constexpr char kNorm[] = "NormRows";
constexpr char kAnyWgmma[] = "Wgmma";
constexpr char kWgmmaMatmul[] = "MultiplyTileWithWgmma";
constexpr char kWgmmaAttention[] = "AttendWgmma";

auto Runs(const std::string& kernel) {
  return Contains(Field(&gpusim::LaunchCounts::kernel, HasSubstr(kernel)));
}

// Its L2 is so small that even this model is tuned, and it is fastest with wgmma.
gpusim::Settings Gpu(int chip) {
  return {.chip = chip, .l2_bytes = 1024, .launch_time = [](std::string_view kernel, size_t) {
            return kernel.find(kAnyWgmma) != std::string_view::npos ? 5 : 10;
          }};
}

// A norm, a matmul of two pieces, and attention.
class TunedModel {
 public:
  TunedModel(const gpusim::Settings& settings, int tokens, CudaOptions options = {})
      : shape_{{tokens, 1, 2 * tokens}, {{1, 1, kHeadSize}}, 1} {
    gpusim::Reset(settings);
    options.log_info = [this](std::string_view line) { log.emplace_back(line); };
    options.log_warning = [this](std::string_view line) { warnings.emplace_back(line); };
    options.tuning.start_again = [this](const std::string& name) { casualties.push_back(name); };
    backend = OpenCudaBackend(0, DType::kF16, options).backend;
    Random random(1);
    norm_ = backend->Load(NormWeights{NormKind::kRms, 1e-5f, random.Floats(kWidth, 0.5f, 2)});
    layer_ = backend->Load(LinearWeights{random.Quantized({kWidth, 3 * kHeadSize, 4, 32})});
    rotary_ = backend->Load(MakeRotaryTable(RotaryStyle::kHalves, 32, 2 * tokens));
    cache_ = backend->CreateKvCache({1, CeilDiv(tokens, kPageTokens), 1, kHeadSize, DType::kF16});
    residual_ = backend->Allocate(DType::kF32, tokens, kWidth);
    normed_ = backend->Allocate(DType::kF16, tokens, kWidth);
    qkv_ = backend->Allocate(DType::kF16, tokens, 3 * kHeadSize);
    out_ = backend->Allocate(DType::kF16, tokens, kHeadSize);
    backend->Tune(shape_.limits, [this](Step& step) { Forward(step); });
  }

  // Leaves its launches in `launches`.
  HostMatrix Run(int rows) {
    backend->Upload(Random(2).Values(rows, kWidth).values, residual_->tensor().Rows(0, rows));
    const auto pipeline = backend->CreatePipeline(shape_, [this](Step& step) { Forward(step); });
    gpusim::Settings settings = gpusim::CurrentSettings();
    settings.count = true;
    gpusim::Configure(settings);
    RunBatch(*pipeline, BatchOfRows(rows));
    launches = gpusim::TakeLaunches();
    EXPECT_EQ(backend->failure(), std::nullopt);
    return ToHost(*backend, out_->tensor().Rows(0, rows));
  }

  std::vector<std::string> log, warnings, casualties;
  std::vector<gpusim::LaunchCounts> launches;
  std::unique_ptr<Backend> backend;

 private:
  static constexpr int kWidth = 288;
  static constexpr int kHeadSize = 64;

  void Forward(Step& step) {
    const auto rows = [&](const auto& buffer) { return buffer->tensor().Rows(0, step.tokens()); };
    step.Norm(*norm_, rows(residual_), rows(normed_), Combine::kStore);
    step.Linear(*layer_, rows(normed_), rows(qkv_), Combine::kStore);
    step.Attention({.scale = 0.2f}, *rotary_, *cache_, rows(qkv_), rows(out_));
  }

  PipelineShape shape_;
  std::unique_ptr<NormLayer> norm_;
  std::unique_ptr<LinearLayer> layer_;
  std::unique_ptr<Rotary> rotary_;
  std::unique_ptr<KvCache> cache_;
  std::unique_ptr<Buffer> residual_, normed_, qkv_, out_;
};

HostMatrix Untuned(int chip, int rows) {
  return TunedModel(Gpu(chip), rows, {{.tuning = false}}).Run(rows);
}

// The fewest rows for which a wgmma matmul is a candidate.
constexpr int kHopperRows = 33;

// Spares a test of Hopper's kernels most of the other candidates.
CudaOptions WithFewCandidates() {
  CudaOptions options;
  for (const std::string& name : CudaCandidateNames()) {
    if (name.starts_with("mma-")) options.tuning.avoided.push_back(name);
  }
  return options;
}

TEST(TuningTest, CostsASmallModelNothing) {
  const TunedModel model({.chip = 90, .count = true}, kHopperRows);
  EXPECT_THAT(gpusim::TakeLaunches(), IsEmpty());
  EXPECT_THAT(model.log, IsEmpty());
}

TEST(TuningTest, PadsSharedMemoryOnlyIfThatIsFaster) {
  constexpr size_t kPadded = 64 << 10;
  const HostMatrix expected = Untuned(80, 5);
  for (const bool padding_pays : {false, true}) {
    gpusim::Settings gpu = Gpu(80);
    gpu.launch_time = [=](std::string_view, size_t shared_bytes) {
      return (shared_bytes > kPadded) == padding_pays ? 8 : 10;
    };
    TunedModel model(gpu, 8);
    EXPECT_TRUE(SameBits(model.Run(5), expected));
    EXPECT_EQ(model.launches.at(0).shared_bytes > kPadded, padding_pays);
    EXPECT_THAT(model.launches, Not(Runs(kNorm)));
    EXPECT_THAT(model.warnings, IsEmpty());
  }
}

TEST(TuningTest, LeavesANormItsLaunchIfThatIsNoSlower) {
  const HostMatrix expected = Untuned(89, 1);
  gpusim::Settings gpu = Gpu(89);
  gpu.launch_time = [](std::string_view kernel, size_t) {
    return kernel.find(kNorm) != std::string_view::npos ? 0 : 10;
  };
  TunedModel model(gpu, 1);
  EXPECT_TRUE(SameBits(model.Run(1), expected));
  EXPECT_THAT(model.launches, Runs(kNorm));
}

TEST(TuningTest, StopsWithinItsBudget) {
  constexpr double kLaunchSeconds = 0.03;
  const HostMatrix expected = Untuned(80, 40);
  gpusim::Settings gpu = Gpu(80);
  int launches = 0;
  gpu.launch_time = [&](std::string_view, size_t) { return ++launches, 1e6 * kLaunchSeconds; };
  TunedModel model(gpu, 2048);
  EXPECT_GT(launches * kLaunchSeconds, 2.5);
  EXPECT_LT(launches * kLaunchSeconds, 3);
  EXPECT_THAT(model.log, Contains(HasSubstr("its whole budget")));
  EXPECT_TRUE(SameBits(model.Run(40), expected));
  gpusim::Reset();
}

TEST(TuningTest, GivesWayWhenMemoryIsShort) {
  gpusim::Settings gpu = Gpu(80);
  gpu.memory_bytes = 64 << 20;
  TunedModel model(gpu, 8);
  EXPECT_THAT(model.warnings, ElementsAre(HasSubstr("the kernels are not tuned")));
  model.Run(8);
}

TEST(TuningTest, AFaultOfADefaultIsTheDevices) {
  gpusim::Settings gpu = Gpu(80);
  gpu.fault_kernel = kNorm;
  const TunedModel model(gpu, 8);
  EXPECT_THAT(model.backend->failure(), Optional(HasSubstr("illegal memory access")));
  EXPECT_THAT(model.casualties, IsEmpty());
}

TEST(HopperTuningTest, NamesSm90aWhileItsKernelsAreInUse) {
  const HostMatrix expected = Untuned(90, kHopperRows);
  CudaOptions options = WithFewCandidates();
  options.switches.dependent_launch = false;  // So that the first fallback is that of sm_90a.
  TunedModel model(Gpu(90), kHopperRows, options);
  EXPECT_THAT(model.warnings, IsEmpty());
  EXPECT_TRUE(SameBits(model.Run(kHopperRows), expected));
  EXPECT_THAT(model.launches, AllOf(Runs(kWgmmaMatmul), Runs(kWgmmaAttention), Not(Runs(kNorm))));
  EXPECT_THAT(model.backend->description(), HasSubstr("sm_90a"));
  EXPECT_EQ(model.backend->architecture(), "sm_90");

  EXPECT_EQ(model.backend->FallBack(), "sm_90a kernels");
  EXPECT_TRUE(SameBits(model.Run(kHopperRows), expected));
  EXPECT_THAT(model.launches, Not(Runs(kAnyWgmma)));
  EXPECT_THAT(model.backend->description(), Not(HasSubstr("sm_90a")));
}

TEST(HopperTuningTest, RoutesWithWgmmaUnlessItIsWrongOrSwitchedOff) {
  Random random(1);
  ExpertWeights weights{{.chosen = 2, .gains = {1, 1, 1}}};
  for (int expert = 0; expert < 3; ++expert) {
    weights.up.push_back(
        {random.Minifloats(64, 64, Minifloat::kFp8, 32), {}, Activation::kSiluGate});
    weights.down.push_back({random.Minifloats(32, 64, Minifloat::kFp8)});
  }
  const HostMatrix logits = random.Values(kHopperRows, 3);
  const HostMatrix in = random.Values(kHopperRows, 64);
  std::optional<HostMatrix> expected;
  for (const auto& [sm90a, is_wrong] : {std::pair{false, false}, {true, false}, {true, true}}) {
    gpusim::Settings gpu = Gpu(90);
    gpu.skip_kernel = is_wrong ? kWgmmaMatmul : "";
    gpusim::Reset(gpu);
    int warnings = 0;
    const auto backend =
        OpenCudaBackend(0, DType::kF16,
                        {.switches = {.sm90a = sm90a}, .log_warning = [&](auto) { ++warnings; }})
            .backend;
    const auto layer = backend->Load(weights);
    const auto scores = backend->Allocate(DType::kF32, kHopperRows, 3);
    const auto from = backend->Allocate(DType::kF16, kHopperRows, 64);
    const auto to = backend->Allocate(DType::kF32, kHopperRows, 64);
    const ForwardPass pass = [&](Step& step) {
      step.Experts(*layer, scores->tensor(), from->tensor(), to->tensor(), Combine::kStore);
    };
    const Batch batch = BatchOfRows(kHopperRows);
    backend->Tune(ShapeFor(batch).limits, pass);
    EXPECT_EQ(warnings, is_wrong ? 1 : 0);

    backend->Upload(logits.values, scores->tensor());
    backend->Upload(in.values, from->tensor());
    gpu.count = true;
    gpusim::Configure(gpu);
    RunBatch(*backend->CreatePipeline(ShapeFor(batch), pass), batch);
    EXPECT_EQ(testing::Value(gpusim::TakeLaunches(), Runs(kWgmmaMatmul)), sm90a && !is_wrong);
    const HostMatrix out = ToHost(*backend, to->tensor());
    if (!expected) expected = out;
    EXPECT_TRUE(SameBits(out, *expected));
  }
}

TEST(HopperTuningTest, TriesNothingThatIsSwitchedOff) {
  gpusim::Settings gpu = Gpu(90);
  gpu.fault_kernel = kAnyWgmma;
  CudaOptions options = WithFewCandidates();
  options.switches.sm90a = false;
  TunedModel(gpu, kHopperRows, options).Run(kHopperRows);
}

TEST(HopperTuningTest, GoesOnWithoutAKernelThatIsWrong) {
  const HostMatrix expected = Untuned(90, kHopperRows);
  gpusim::Settings gpu = Gpu(90);
  gpu.skip_kernel = kWgmmaMatmul;
  TunedModel model(gpu, kHopperRows, WithFewCandidates());
  EXPECT_THAT(model.warnings, ElementsAre(AllOf(HasSubstr("dropped the kernel wgmma-64x128"),
                                                HasSubstr("its bits differ"))));
  EXPECT_THAT(model.casualties, IsEmpty());
  EXPECT_TRUE(SameBits(model.Run(kHopperRows), expected));
  EXPECT_THAT(model.launches, Runs(kWgmmaAttention));
}

// Each model stands for a process. The simulator fails any call that would wait for a hung kernel.
TEST(HopperTuningTest, StartsAgainWithoutKernelsThatFaultOrHang) {
  const HostMatrix expected = Untuned(90, kHopperRows);
  gpusim::Settings gpu = Gpu(90);
  gpu.hang_kernel = kWgmmaAttention;
  gpu.fault_kernel = kWgmmaMatmul;
  CudaOptions options = WithFewCandidates();
  options.tuning.patience = std::chrono::milliseconds(1);
  for (const auto& [name, cause] : {std::pair{"wgmma-attention", "did not finish a kernel in 1 ms"},
                                    {"wgmma-64x128", "illegal memory access"}}) {
    {
      const TunedModel model(gpu, kHopperRows, options);
      EXPECT_THAT(model.casualties, ElementsAre(name));
      EXPECT_THAT(model.warnings, ElementsAre(AllOf(HasSubstr(name), HasSubstr(cause))));
      EXPECT_THAT(model.backend->failure(), Optional(HasSubstr(cause)));
    }
    const auto fault = gpusim::LastFault();
    EXPECT_TRUE(!fault || fault->kind == gpusim::FaultKind::kInjected);
    options.tuning.avoided.emplace_back(name);
  }
  TunedModel model(gpu, kHopperRows, options);
  EXPECT_THAT(model.warnings, IsEmpty());
  EXPECT_TRUE(SameBits(model.Run(kHopperRows), expected));
  EXPECT_THAT(model.backend->description(), Not(HasSubstr("sm_90a")));
}

TEST(SurveyTest, TakesForEachShapeALayerThatAppendsAndSeesEveryKey) {
  gpusim::Reset({});
  const auto backend = OpenCudaBackend(0, DType::kF16).backend;
  const auto rotary = backend->Load(RotaryTable{});
  const auto cache = backend->CreateKvCache({4, 1, 1, 64});
  const ForwardPass pass = [&](Step& step) {
    for (const AttentionOptions& options : {AttentionOptions{.layer = 0, .window = 128},
                                            {.layer = 1, .appends = false},
                                            {.layer = 2},
                                            {.layer = 3, .window = 128}}) {
      step.Attention(options, *rotary, *cache, {}, {.columns = 64});
    }
  };
  const cuda::Survey survey = cuda::TakeSurvey(pass, 1);
  ASSERT_EQ(survey.attention.size(), 1);
  EXPECT_EQ(survey.attention[0].options.layer, 2);
}

// The pipeline runs a pending norm before DeltaNet, so no later matmul can take it over.
TEST(SurveyTest, DeltaNetEndsTheWaitOfANorm) {
  gpusim::Reset({});
  const auto backend = OpenCudaBackend(0, DType::kF16).backend;
  const auto norm = backend->Load(NormWeights{NormKind::kRms, 1e-6f, std::vector<float>(32, 1)});
  const auto linear = backend->Load(LinearWeights{Random(1).Dense(32, 32, DType::kF16)});
  const auto pages = backend->CreatePageMemory(1, Placement::kAlignment);
  struct : DeltaLayer {
    size_t bytes() const override { return 0; }
  } delta;
  const Tensor normed{.dtype = DType::kF16, .rows = 1, .columns = 32};
  for (const bool is_between : {false, true}) {
    const ForwardPass pass = [&](Step& step) {
      step.Norm(*norm, {}, normed, Combine::kStore);
      if (is_between) step.DeltaRule(delta, *pages, 0, {}, {}, {});
      step.Linear(*linear, normed, {}, Combine::kStore);
    };
    EXPECT_EQ(cuda::TakeSurvey(pass, 1).matmuls.at(0).norm.has_value(), !is_between);
  }
}

}  // namespace
}  // namespace weft
