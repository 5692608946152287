// What only the simulator can stage: other chips, missing drivers, faults and wrong results.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <memory>
#include <numeric>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "kernels/cuda/cuda.h"
#include "tests/gpusim/gpusim.h"
#include "tests/kernels/compare.h"
#include "tests/kernels/cuda_matmul/formats.h"
#include "tests/support/random.h"
#include "tests/support/steps.h"

namespace weft {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Optional;

// One layer of each kind, between a token and the next.
class TinyModel {
 public:
  explicit TinyModel(const gpusim::Settings& settings, int head_size = 64, int bits = 4)
      : shape_{2, 1, head_size} {
    gpusim::Reset(settings);
    backend_ = OpenCudaBackend(0, DType::kF16).backend;
    Random random(1);
    const int width = 2 * head_size;
    table_ = backend_->Load(LinearWeights{random.Dense(width, kVocabulary, DType::kF16)});
    norm_ = backend_->Load(NormWeights{NormKind::kRms, 1e-5f, std::vector<float>(width, 1)});
    projection_ = backend_->Load(LinearWeights{random.Quantized({width, 2 * width, bits, 32})});
    rotary_ = backend_->Load(MakeRotaryTable(RotaryStyle::kHalves, 32, kLimits.context));
    cache_ = backend_->CreateKvCache({1, kLimits.sequences * kPages, 1, head_size, DType::kF16});
    residual_ = backend_->Allocate(DType::kF32, kLimits.tokens, width);
    hidden_ = backend_->Allocate(DType::kF16, kLimits.tokens, width);
    qkv_ = backend_->Allocate(DType::kF16, kLimits.tokens, 2 * width);
    logits_ = backend_->Allocate(DType::kF32, kLimits.tokens, kVocabulary);
    const PipelineShape shape{kLimits, {shape_}, kVocabulary};
    pipeline_ = backend_->CreatePipeline(shape, [this](Step& step) { Forward(step); });
    backend_->Check(shape);
  }

  Backend& backend() { return *backend_; }
  Pipeline& pipeline() { return *pipeline_; }
  int passes() const { return passes_; }

  // Each sequence has its own slot and pages, and samples after its last token.
  static void Add(Batch& batch, int slot, const std::vector<int32_t>& tokens, int position) {
    std::vector<int32_t> pages(kPages);
    std::iota(pages.begin(), pages.end(), slot * kPages);
    AddSequence(batch, tokens, position, pages);
    batch.samples.push_back({.row = batch.cu_seqlens.back() - 1, .slot = slot, .top_logprobs = 0});
  }

 private:
  static constexpr int kVocabulary = 96;
  static constexpr BatchLimits kLimits{.tokens = 300, .sequences = 4, .context = 320};
  static constexpr int kPages = kLimits.context / kPageTokens;

  void Forward(Step& step) {
    ++passes_;
    const auto rows = [&](const auto& buffer) { return buffer->tensor().Rows(0, step.tokens()); };
    step.Embed(*table_, 1, rows(residual_));
    step.Norm(*norm_, rows(residual_), rows(hidden_), Combine::kStore);
    step.Linear(*projection_, rows(hidden_), rows(qkv_), Combine::kStore);
    step.Attention({.scale = 0.5f}, *rotary_, *cache_, rows(qkv_), rows(hidden_));
    step.Linear(*table_, rows(hidden_), rows(logits_), Combine::kStore);
    // Only a decode step has a sample for each row.
    if (step.samples() == step.tokens()) step.Sample(rows(logits_), 0);
  }

  AttentionShape shape_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<LinearLayer> table_, projection_;
  std::unique_ptr<NormLayer> norm_;
  std::unique_ptr<Rotary> rotary_;
  std::unique_ptr<KvCache> cache_;
  std::unique_ptr<Buffer> residual_, hidden_, qkv_, logits_;
  std::unique_ptr<Pipeline> pipeline_;
  int passes_ = 0;
};

Batch OneSequence(const std::vector<int32_t>& tokens, int position, int slot = 0) {
  Batch batch;
  TinyModel::Add(batch, slot, tokens, position);
  if (tokens.size() > 1) batch.samples.clear();
  return batch;
}

std::string WhyNot(const gpusim::Settings& settings, int device = 0) {
  gpusim::Reset(settings);
  const CudaOpening opening = OpenCudaBackend(device, DType::kF16);
  EXPECT_EQ(opening.backend, nullptr);
  return opening.why_not;
}

TEST(CudaOpenTest, SaysWhyNot) {
  EXPECT_EQ(WhyNot({.driver_version = 0}), "no NVIDIA driver was found");
  EXPECT_THAT(WhyNot({.driver_version = 11040}),
              HasSubstr("driver supports CUDA 11.4, and this binary needs 1"));
  EXPECT_EQ(WhyNot({.chip = 0}), "the NVIDIA driver shows no GPU");
  EXPECT_EQ(WhyNot({}, 3), "there is no cuda:3: the NVIDIA driver shows 1 GPU");
  EXPECT_THAT(WhyNot({.chip = 75}), HasSubstr("is sm_75, and Weft needs sm_80"));
}

TEST(CudaBackendTest, RunsOutOfMemoryWithFigures) {
  gpusim::Reset({.memory_bytes = 64 << 20});
  const auto backend = OpenCudaBackend(0, DType::kF16).backend;
  const auto cache = backend->CreateKvCache({25, 1024, 1, 64, DType::kF16});
  EXPECT_THAT(backend->failure(),
              Optional(AllOf(HasSubstr("out of memory: 100 MiB needed for the KV cache"),
                             HasSubstr("free of 64 MiB"))));
}

TEST(CudaBackendTest, StaysSafeWhereverMemoryRunsOut) {
  int failures = 0;
  for (size_t bytes = 16 << 10;; bytes += bytes / 2) {
    TinyModel model({.memory_bytes = bytes});
    const bool failed = model.backend().failure().has_value();
    EXPECT_EQ(RunBatch(model.pipeline(), OneSequence({1}, 0)).empty(), failed);
    if (!failed) break;
    EXPECT_THAT(model.backend().failure(), Optional(HasSubstr("out of memory")));
    ++failures;
  }
  EXPECT_GE(failures, 5);
}

TEST(CudaBackendTest, RefusesOtherHeadSizes) {
  TinyModel model({}, 112);
  EXPECT_THAT(model.backend().Refuses({2, 1, 112}), Optional(HasSubstr("head size of 112")));
  EXPECT_EQ(model.backend().failure(), model.backend().Refuses({2, 1, 112}));
}

TEST(CudaBackendTest, FitsTheSmallestSharedMemory) {
  for (const auto& [chip, head_size, bits] : {std::tuple{86, 256, 4}, {89, 128, 8}, {89, 512, 8}}) {
    TinyModel model({.chip = chip}, head_size, bits);
    EXPECT_EQ(model.backend().architecture(), "sm_" + std::to_string(chip));
    RunBatch(model.pipeline(), OneSequence(std::vector<int32_t>(70, 1), 0));
    EXPECT_EQ(RunBatch(model.pipeline(), OneSequence({2}, 70)).size(), 1);
    EXPECT_EQ(model.backend().failure(), std::nullopt);
  }
}

// Each pair of a shape and a window adds only its plans.
TEST(CudaBackendTest, AllKindsOfAttentionShareTheirScratchMemory) {
  gpusim::Reset({});
  const auto backend = OpenCudaBackend(0, DType::kBF16).backend;
  const auto bytes = [&](std::vector<AttentionShape> shapes, std::vector<int> windows) {
    const size_t before = backend->memory().available;
    const auto pipeline = backend->CreatePipeline(
        {{512, 8, 8192}, std::move(shapes), 96, std::move(windows)}, [](Step&) {});
    return before - backend->memory().available;
  };
  EXPECT_LT(bytes({{32, 16, 256}, {32, 4, 512}}, {1024, 0}), 1.1 * bytes({{32, 4, 512}}, {0}));
  EXPECT_EQ(backend->failure(), std::nullopt);
}

TEST(CudaSelfCheckTest, NamesAKernelThatIsWrong) {
  for (const auto& [kernel, name] : std::vector<std::pair<std::string, std::string>>{
           {"Matmul", "dense f16 matmul"},
           {"Embed", "dense embedding"},
           {"Norm", "RMS norm over 128"},
           {"AppendToCache", "attention with a head size of 64"},
           {"TileKind)1", "attention with a head size of 64 (prefill)"},
           {"TileKind)0", "attention with a head size of 64 (decode)"},
           {"Sample", "sampling"}}) {
    SCOPED_TRACE(kernel);
    TinyModel model({.skip_kernel = kernel});
    EXPECT_THAT(model.backend().failure(),
                Optional(AllOf(HasSubstr("self-check"), HasSubstr(name))));
    EXPECT_TRUE(RunBatch(model.pipeline(), OneSequence({1}, 0)).empty());
  }
}

TEST(CudaSelfCheckTest, CoversTheInt8Cache) {
  for (const std::string skipped : {"", "AppendToCache"}) {
    gpusim::Reset({.skip_kernel = skipped});
    const auto backend = OpenCudaBackend(0, DType::kBF16).backend;
    const auto rotary = backend->Load(RotaryTable{});
    for (const int head_size : {64, 80, 96, 128, 256}) {
      const auto cache = backend->CreateKvCache({1, 1, 1, head_size, DType::kBF16, /*int8=*/true});
      backend->Check({{8, 8, 8}, {{1, 1, head_size}}, 96});
    }
    if (skipped.empty()) {
      EXPECT_EQ(backend->failure(), std::nullopt);
    } else {
      EXPECT_THAT(backend->failure(), Optional(HasSubstr("64 over an int8 cache")));
    }
  }
}

TEST(CudaSelfCheckTest, CoversTheNormsOfHeads) {
  gpusim::Reset({.skip_kernel = "NormalizeHeads"});
  const auto backend = OpenCudaBackend(0, DType::kF16).backend;
  const auto norm = backend->Load(NormWeights{NormKind::kRms, 1e-6f, std::vector<float>(160, 1)});
  backend->Check({{8, 8, 8}, {{2, 1, 80}}, 96});
  EXPECT_THAT(backend->failure(), Optional(HasSubstr("norms over all heads, of 160")));
}

TEST(CudaSelfCheckTest, CoversTheNormsOfSingleHeads) {
  for (const std::string skipped : {"", "AppendToCache"}) {
    gpusim::Reset({.skip_kernel = skipped});
    const auto backend = OpenCudaBackend(0, DType::kF16).backend;
    const auto norm = backend->Load(NormWeights{NormKind::kRms, 1e-6f, std::vector<float>(64, 1)});
    const auto rotary = backend->Load(MakeRotaryTable(RotaryStyle::kHalves, 32, 1));
    const auto cache = backend->CreateKvCache({1, 1, 1, 64, DType::kF16});
    backend->Check({{8, 8, 8}, {{2, 1, 64}}, 96});
    if (skipped.empty()) {
      EXPECT_EQ(backend->failure(), std::nullopt);
    } else {
      EXPECT_THAT(backend->failure(), Optional(HasSubstr("64 and normed heads")));
    }
  }
}

// A false alarm would keep a server from starting. Caps make results small beside their errors,
// and these layers have several pieces, as real ones do and no fixture's.
TEST(CudaSelfCheckTest, PassesCappedLayersOfEveryFormat) {
  Random random(1);
  for (const DType dtype : {DType::kF16, DType::kBF16}) {
    gpusim::Reset();
    const auto backend = OpenCudaBackend(0, dtype).backend;
    for (const cuda::Format format : cuda::kFormats) {
      const int width = InputsFor(format, 32);
      const auto layer = [&](int inputs, Activation activation) {
        return LinearWeights{RandomMatrix(random, format, dtype, {inputs, 2 * width}),
                             random.Floats(2 * width, -1, 1), activation, 7};
      };
      const auto head = backend->Load(layer(512, Activation::kSoftcap));
      const auto experts = backend->Load(ExpertWeights{{.chosen = 1, .gains = {1}},
                                                       {layer(512, Activation::kClampedGate)},
                                                       {layer(width, Activation::kNone)}});
      backend->Check({{40, 8, 40}, {}, 96});
    }
    EXPECT_EQ(backend->failure(), std::nullopt);
  }
}

TEST(CudaSelfCheckTest, CoversExperts) {
  Random random(1);
  ExpertWeights weights{{.chosen = 1, .gains = {1, 1}}};
  weights.up.assign(2, {random.Minifloats(32, 64, Minifloat::kMxFp4), {}, Activation::kGeluGate});
  weights.down.assign(2, {random.Quantized({32, 32, 4, 32})});
  for (const std::string skipped : {"", "SpreadRows", "MultiplyTile", "CollectRows"}) {
    gpusim::Reset({.skip_kernel = skipped});
    const auto backend = OpenCudaBackend(0, DType::kBF16).backend;
    const auto layer = backend->Load(weights);
    backend->Check({{8, 8, 8}, {}, 96});
    if (skipped.empty()) {
      EXPECT_EQ(backend->failure(), std::nullopt);
    } else {
      EXPECT_THAT(backend->failure(), Optional(HasSubstr("routed FP4 bf16 matmul"))) << skipped;
    }
  }
}

TEST(CudaSelfCheckTest, CoversLatentAttention) {
  const auto failure = [](DType dtype, RotaryStyle style, const std::string& skipped) {
    gpusim::Reset({.skip_kernel = skipped});
    const auto backend = OpenCudaBackend(0, dtype).backend;
    const auto layer =
        backend->Load(LatentWeights{{1, 512, 64, 16, 16},
                                    {NormKind::kRms, 1e-6f, std::vector<float>(512, 1)},
                                    Random(1).Dense(512, 32, dtype)});
    const auto rotary = backend->Load(MakeRotaryTable(style, 32, 1));
    backend->Check({{8, 8, 8}, {}, 96});
    return backend->failure();
  };
  EXPECT_EQ(failure(DType::kF16, RotaryStyle::kInterleaved, ""), std::nullopt);
  EXPECT_EQ(failure(DType::kBF16, RotaryStyle::kHalves, ""), std::nullopt);
  EXPECT_THAT(failure(DType::kF16, RotaryStyle::kHalves, "AttendLatents"),
              Optional(HasSubstr("f16 latent attention (prefill)")));
}

TEST(CudaSelfCheckTest, CoversDeltaNet) {
  const auto failure = [](DType dtype, const DeltaShape& shape, const std::string& skipped) {
    gpusim::Reset({.skip_kernel = skipped});
    const auto backend = OpenCudaBackend(0, dtype).backend;
    const auto layer = backend->Load(
        DeltaWeights{shape,
                     Random(1).Floats(shape.convolved() * DeltaShape::kTaps, -1, 1),
                     {1},
                     {0},
                     NormWeights{NormKind::kRms, 1e-6f, std::vector<float>(shape.value_size, 1)}});
    backend->Check({{8, 8, 8}, {}, 96});
    return backend->failure();
  };
  for (const int key_size : {32, 64, 128}) {
    for (const int value_size : {32, 64, 128}) {
      for (const DType dtype : {DType::kF16, DType::kBF16}) {
        EXPECT_EQ(failure(dtype, {1, 1, key_size, value_size}, ""), std::nullopt);
      }
    }
  }
  for (const std::string skipped : {"Convolve", "Recur", "GatedNorm"}) {
    EXPECT_THAT(failure(DType::kF16, {1, 1, 64, 32}, skipped),
                Optional(HasSubstr("f16 DeltaNet with heads of 64 by 32")))
        << skipped;
  }
}

TEST(CudaSelfCheckTest, ChecksEachKernelOnce) {
  TinyModel model({.count = true});
  EXPECT_FALSE(gpusim::TakeLaunches().empty());
  model.backend().Check({{8, 8, 8}, {{2, 1, 64}}, 96});
  EXPECT_TRUE(gpusim::TakeLaunches().empty());
}

TEST(CudaPipelineTest, AFaultSticks) {
  TinyModel model({});
  ASSERT_EQ(RunBatch(model.pipeline(), OneSequence({1}, 0)).size(), 1);
  gpusim::Reset({.fail_at_launch = 3});
  model.pipeline().Submit(OneSequence({LastSampledBy(0)}, 1));
  model.pipeline().Submit(OneSequence({LastSampledBy(0)}, 2));
  EXPECT_FALSE(model.pipeline().Wait());
  const auto failure = model.backend().failure();
  EXPECT_THAT(failure, Optional(HasSubstr("cuda:0 failed while running a step")));
  EXPECT_FALSE(model.pipeline().Wait());

  gpusim::Reset();  // Even if the device recovers.
  EXPECT_TRUE(RunBatch(model.pipeline(), OneSequence({1}, 0)).empty());
  EXPECT_EQ(model.backend().failure(), failure);
}

// The router's matmul does the norm, whose result the experts read too. The fourth row pads the
// step, and is not finite.
TEST(CudaPipelineTest, ReplaysOneRecordingAsTheRoutingChanges) {
  constexpr int kRows = 4;
  constexpr int kWidth = 32;
  constexpr int kExperts = 6;
  gpusim::Reset({.chip = 90});
  const auto backend = OpenCudaBackend(0, DType::kF16).backend;
  Random random(1);
  ExpertWeights weights{{.chosen = 2, .gains = std::vector<float>(kExperts, 1)}};
  for (int expert = 0; expert < kExperts; ++expert) {
    weights.up.push_back(
        {random.Dense(kWidth, 2 * kWidth, DType::kF16), {}, Activation::kSiluGate});
    weights.down.push_back({random.Dense(kWidth, kWidth, DType::kF16)});
  }
  const auto experts = backend->Load(weights);
  const auto norm = backend->Load(NormWeights{NormKind::kRms, 1e-5f, random.Floats(kWidth, 1, 2)});
  const auto router = backend->Load(LinearWeights{random.Dense(kWidth, kExperts, DType::kF16)});
  const auto residual = backend->Allocate(DType::kF32, kRows, kWidth);
  const auto normed = backend->Allocate(DType::kF16, kRows, kWidth);
  const auto logits = backend->Allocate(DType::kF32, kRows, kExperts);
  const ForwardPass pass = [&](Step& step) {
    const auto rows = [&](const auto& buffer) { return buffer->tensor().Rows(0, step.tokens()); };
    step.Norm(*norm, rows(residual), rows(normed), Combine::kStore);
    step.Linear(*router, rows(normed), rows(logits), Combine::kStore);
    step.Experts(*experts, rows(logits), rows(normed), rows(residual), Combine::kAdd);
  };
  const PipelineShape shape{{kRows, kRows, kRows}, {}, 1};
  const auto plain = backend->CreatePipeline(shape, pass);
  const auto recorded = backend->CreatePipeline(shape, pass);
  recorded->RecordSteps();
  for (int step = 0; step < 3; ++step) {
    HostMatrix in = random.Values(kRows, kWidth);
    std::ranges::fill(in[kRows - 1], kNan);
    const auto run = [&](Pipeline& pipeline) {
      backend->Upload(in.values, residual->tensor());
      RunBatch(pipeline, BatchOfRows(kRows - 1));
      return ToHost(*backend, residual->tensor().Rows(0, kRows - 1));
    };
    const HostMatrix replayed = run(*recorded);
    EXPECT_TRUE(SameBits(replayed, run(*plain)));
    EXPECT_FALSE(Equal(replayed, RowsOf(in, 0, kRows - 1)));
  }
  EXPECT_EQ(backend->failure(), std::nullopt);
}

// Three sequences share the recording for four rows, two steps in flight, while the first grows
// into its second piece. Each must get what it gets alone, one awaited step at a time.
TEST(CudaPipelineTest, ReplaysOneRecordingAsSequencesGrow) {
  constexpr int kSteps = 6;
  const std::vector<int> prompts = {253, 2, 30};
  const auto prefill = [&](TinyModel& model) {
    Random random(2);
    for (int slot = 0; slot < 3; ++slot) {
      std::vector<int32_t> tokens(prompts[slot]);
      for (int32_t& token : tokens) token = random.Below(96);
      RunBatch(model.pipeline(), OneSequence(tokens, 0, slot));
    }
  };

  std::vector<std::vector<TokenLogprob>> expected(kSteps);
  {
    TinyModel model({});
    prefill(model);
    for (int step = 0; step < kSteps; ++step) {
      for (int slot = 0; slot < 3; ++slot) {
        const int32_t token = step == 0 ? slot : expected[step - 1][slot].token;
        const Batch batch = OneSequence({token}, prompts[slot] + step, slot);
        expected[step].push_back(RunBatch(model.pipeline(), batch).at(0).chosen);
      }
    }
  }

  TinyModel model({.seed = 2});
  model.pipeline().RecordSteps();
  prefill(model);
  const int passes = model.passes();
  for (int step = 0; step <= kSteps; ++step) {
    Batch batch;
    for (int slot = 0; slot < 3; ++slot) {
      TinyModel::Add(batch, slot, {step == 0 ? slot : LastSampledBy(slot)}, prompts[slot] + step);
    }
    if (step < kSteps) model.pipeline().Submit(batch);
    if (step == 0) continue;
    const auto results = model.pipeline().Wait();
    ASSERT_TRUE(results && results->size() == 3);
    for (int slot = 0; slot < 3; ++slot) {
      EXPECT_EQ((*results)[slot].chosen.token, expected[step - 1][slot].token);
      EXPECT_EQ((*results)[slot].chosen.logprob, expected[step - 1][slot].logprob);
    }
  }
  EXPECT_EQ(model.passes(), passes);
}

}  // namespace
}  // namespace weft
