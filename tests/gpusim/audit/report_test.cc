// What can be known of the kernels' speed without a GPU, at the shapes of Llama-3-8B's and
// GPT-J-6B's layers. Prints the counts, and fails if one passes its limit in docs/simulator.md.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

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
