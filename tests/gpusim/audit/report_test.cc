// What can be known of the kernels' speed without a GPU, at the shapes of real models' layers.
// Prints the counts, and fails if one passes its limit in docs/simulator.md.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "kernels/check.h"
#include "runtime/model/model.h"
#include "tests/gpusim/audit/measure.h"
#include "tests/gpusim/gpusim.h"
#include "tests/support/random.h"

namespace weft::gpusim {
namespace {

constexpr int kH100Multiprocessors = 132;
constexpr double kMostReadsPerByte = 1.1;
constexpr double kMostInstructionsPerMma = 6;
constexpr int kMostLaunchesPerDecodeLayer = 5;
constexpr int kMostLaunchesPerMixedLayer = 7;
constexpr int64_t kAllBlocks = INT64_MAX;

struct LinearCase {
  const char* name;
  int inputs;
  int outputs;
  Activation activation = Activation::kNone;
  int bits = 4;
  DType dtype = DType::kF16;
};

// Both models have the attention output's shape.
constexpr LinearCase kLinearCases[] = {
    {"Llama QKV", 4096, 6144},
    {"Llama gate and up", 4096, 28672, Activation::kSiluGate},
    {"Llama down", 14336, 4096},
    {"GPT-J QKV", 4096, 12288},
    {"GPT-J MLP in", 4096, 16384, Activation::kGeluTanh},
    {"GPT-J MLP out", 16384, 4096},
    {"attention output", 4096, 4096},
    {"the same, bf16", 4096, 4096, Activation::kNone, 4, DType::kBF16},
    {"the same, 8-bit", 4096, 4096, Activation::kNone, 8},
    {"the same, dense", 4096, 4096, Activation::kNone, 16},
};

// Checks what holds for every launch, and prints it as a row's last cells.
void ReportLoadsAndConflicts(const std::vector<Measurement>& measurements,
                             int least_load_bytes = 16) {
  int load_bytes = 16;
  int bank_conflicts = 0;
  for (const Measurement& measurement : measurements) {
    load_bytes = std::min(load_bytes, measurement.load_bytes);
    bank_conflicts += measurement.bank_conflicts;
  }
  std::printf(" %d | %d |\n", load_bytes, bank_conflicts);
  for (const Measurement& measurement : measurements) {
    EXPECT_GE(measurement.load_bytes, least_load_bytes) << measurement.details;
    EXPECT_EQ(measurement.bank_conflicts, 0) << measurement.details;
  }
}

TEST(ReportTest, Matmuls) {
  std::puts(
      "| Matmul | K x N | Working blocks | Reads of a byte | Instructions per mma | Load bytes | "
      "Conflicts |\n|---|---|--:|--:|--:|--:|--:|");
  for (const auto& [name, inputs, outputs, activation, bits, dtype] : kLinearCases) {
    SCOPED_TRACE(name);
    const auto backend = OpenH100(dtype);
    const auto layer = backend->Load(BlankWeights(inputs, outputs, bits, activation));
    const int columns = activation == Activation::kSiluGate ? outputs / 2 : outputs;
    std::vector<Measurement> runs;
    for (const int rows : {1, 16, 32, 64, 256, 2048}) {
      const int64_t blocks = rows <= 16 ? kAllBlocks : 1;
      runs.push_back(MeasureLinear(*backend, *layer, inputs, columns, rows, blocks));
    }
    const double reads = std::max(runs[0].reads_per_byte, runs[1].reads_per_byte);
    std::printf("| %s | %d x %d | %d | %.2f | %.2f |", name, inputs, outputs,
                static_cast<int>(runs[0].working_blocks), reads, runs.back().instructions_per_mma);
    ReportLoadsAndConflicts(runs);
    EXPECT_GE(runs[0].working_blocks, kH100Multiprocessors);
    EXPECT_LE(reads, kMostReadsPerByte);
    EXPECT_LE(runs.back().instructions_per_mma, kMostInstructionsPerMma) << runs.back().details;
  }
}

// `make(inputs, outputs)` gives a matrix.
template <typename Make>
void ReportExperts(const char* name, int hidden, int width, int experts, int chosen, Make make) {
  SCOPED_TRACE(name);
  const Routing routing{.chosen = chosen, .gains = std::vector<float>(experts, 1)};
  const auto backend = OpenH100(DType::kBF16);
  const auto layer = backend->Load(ExpertWeights{
      routing,
      std::vector(experts, LinearWeights{make(hidden, 2 * width), {}, Activation::kSiluGate}),
      std::vector(experts, LinearWeights{make(width, hidden)})});
  const HostMatrix logits = Random(1).Values(4, experts);
  for (const int sequences : {1, 3}) {
    const int wanted = CountChosen(routing, logits, sequences);
    const ExpertReads reads = MeasureExperts(*backend, *layer, logits, sequences);
    std::printf("| %s | %d | %d of %d | %.2f | %.2f | %d | %d |\n", name, sequences, wanted,
                experts, reads.touched, reads.read / wanted, static_cast<int>(reads.working_blocks),
                reads.launches);
    EXPECT_EQ(reads.touched, wanted);
    EXPECT_LE(reads.read / wanted, kMostReadsPerByte);
    EXPECT_GE(reads.working_blocks, kH100Multiprocessors);
  }
}

TEST(ReportTest, Experts) {
  std::puts(
      "| Experts | Rows | Chosen | Experts' worth of bytes touched | Reads of a byte | Working "
      "blocks | Launches |\n|---|--:|--:|--:|--:|--:|--:|");
  Random random(1);
  ReportExperts("Qwen3-30B-A3B, 4-bit", 2048, 768, 128, 8,
                [&](int inputs, int outputs) { return random.Quantized({inputs, outputs}); });
  ReportExperts("gpt-oss-20b, MXFP4", 2880, 2880, 32, 4, [&](int inputs, int outputs) {
    return random.Minifloats(inputs, outputs, Minifloat::kMxFp4);
  });
}

void ReportAttention(const char* name, const AttentionShape& shape, RotaryStyle style, int pairs,
                     bool int8_cache = false) {
  SCOPED_TRACE(name);
  constexpr int kLongContext = 8192;
  const auto backend = OpenH100(DType::kF16);
  const RotaryTable rotary = MakeRotaryTable(style, pairs, kLongContext);
  const Measurement one =
      MeasureAttention(*backend, shape, int8_cache, rotary, 1, 1, kLongContext, kAllBlocks);
  const Measurement many =
      MeasureAttention(*backend, shape, int8_cache, rotary, 8, 1, 400, kAllBlocks);
  const Measurement prefill = MeasureAttention(*backend, shape, int8_cache, rotary, 1, 512, 512, 4);
  const double reads = std::max(one.reads_per_byte, many.reads_per_byte);
  std::printf("| %s | %d/%d x %d | %d | %.2f | %.2f |", name, shape.query_heads, shape.kv_heads,
              shape.head_size, static_cast<int>(one.working_blocks), reads,
              prefill.instructions_per_mma);
  // An int8 cache's scales are copied four at a time.
  ReportLoadsAndConflicts({one, many, prefill}, int8_cache ? 8 : 16);
  EXPECT_GE(one.working_blocks, kH100Multiprocessors);
  EXPECT_LE(reads, kMostReadsPerByte);
}

TEST(ReportTest, Attention) {
  std::puts(
      "| Attention | Heads | Working blocks | Reads of a byte | Instructions per mma | Load bytes "
      "| "
      "Conflicts |\n|---|---|--:|--:|--:|--:|--:|");
  ReportAttention("Llama", {32, 8, 128}, RotaryStyle::kHalves, 64);
  ReportAttention("Llama, int8 cache", {32, 8, 128}, RotaryStyle::kHalves, 64, true);
  ReportAttention("GPT-J", {16, 16, 256}, RotaryStyle::kInterleaved, 32);
}

// In a step of the checkpoint in `folder` that has one sequence decode and, if `with_prompt`,
// another prefill.
int CountLaunchesPerLayer(Backend& backend, const std::string& folder, bool with_prompt) {
  Batch batch;
  AddSequenceOfZeros(batch, 1, 20);
  if (with_prompt) AddSequenceOfZeros(batch, 40, 40);
  const ModelFiles files = ModelFiles::Open(folder).value();
  const std::unique_ptr<Model> model =
      Model::Load(files, backend, {}, ShapeFor(batch).limits, 1).value();
  // Planned for a context that no window is shorter than, it has one table, as the batch has.
  const CachePlan plan = PlanCache(files.blueprint->inventory, 1, {backend.activation_dtype()});
  WEFT_CHECK(model->AllocateCaches(backend, plan, static_cast<int>(batch.pages.size())).ok());
  const auto pipeline =
      backend.CreatePipeline(model->pipeline_shape(), [&](Step& step) { model->Forward(step); });
  const std::vector<LaunchCounts> launches = CountStep(backend, *pipeline, batch);
  // With no row to sample, all but the embedding belongs to the layers.
  return CeilDiv(static_cast<int>(launches.size()) - 1, model->config().layers);
}

// The number of launches does not depend on a model's size.
TEST(ReportTest, Launches) {
  std::puts("| Launches a layer | Decode | Decode with prefill |\n|---|--:|--:|");
  for (const std::string name : {"llama-gptq", "gptj-gptq"}) {
    const auto backend = OpenH100(DType::kF16);
    const int decode = CountLaunchesPerLayer(*backend, "tests/fixtures/models/" + name, false);
    const int mixed = CountLaunchesPerLayer(*backend, "tests/fixtures/models/" + name, true);
    std::printf("| %s | %d | %d |\n", name.c_str(), decode, mixed);
    EXPECT_LE(decode, kMostLaunchesPerDecodeLayer) << name;
    EXPECT_LE(mixed, kMostLaunchesPerMixedLayer) << name;
  }
}

}  // namespace
}  // namespace weft::gpusim
