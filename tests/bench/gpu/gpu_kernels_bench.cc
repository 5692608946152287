// Times the CUDA back end's kernels at the shapes of real models, beside the device's copy
// bandwidth.
//
//   gpu_kernels_bench [--small] [CASES.jsonl]
//
// --small is for the simulator. The file receives a line for each case that compare_with_pytorch.py
// can time too.
#include <string_view>
#include <utility>
#include <vector>

#include "tests/bench/gpu/bench.h"

namespace weft {
namespace {

// The cases that have aims come first, in case the time runs out.
void RunCases(Bench& bench) {
  using enum WeightFormat;
  constexpr int kVocabulary = 128256;
  const MatmulShape gate_up{"gate/up", 4096, 28672, Activation::kSiluGate};
  bench.Matmuls("llama", kInt4,
                {{"qkv", 4096, 6144},
                 {"o", 4096, 4096, Activation::kNone, Combine::kAdd},
                 gate_up,
                 {"down", 14336, 4096, Activation::kNone, Combine::kAdd}},
                {1, 8, 16, 32, 64, 256, 2048});
  constexpr AttentionShape kLlama{32, 8, 128};
  bench.Attention("llama", kLlama, 1, 16384, 16384);

  constexpr ExpertsShape kQwen{2048, 768, 128, 8};
  const std::vector<int> expert_rows = {1, 8, 32, 256, 2048};
  bench.Experts("qwen3-30b-a3b", kInt4, kQwen, expert_rows);
  bench.Experts("qwen3-30b-a3b", kFp8, kQwen, expert_rows);
  bench.Experts("gpt-oss-20b", kMxFp4, {2880, 2880, 32, 4, Activation::kClampedGate}, expert_rows);

  bench.Matmuls("gpt-j", kInt4,
                {{"qkv", 4096, 12288},
                 {"o", 4096, 4096, Activation::kNone, Combine::kAdd},
                 {"up", 4096, 16384, Activation::kGeluTanh},
                 {"down", 16384, 4096, Activation::kNone, Combine::kAdd}},
                {1, 16});
  for (const WeightFormat format : {kInt8, kF16, kFp8, kMxFp4, kNvFp4}) {
    bench.Matmuls("llama", format, {gate_up}, {1, 16, 2048});
  }
  bench.Matmuls("llama", kF16, {{"head", 4096, kVocabulary}}, {1, 32, 256});

  constexpr AttentionShape kGptJ{16, 16, 256};
  for (const int sequences : {1, 32, 256}) {
    bench.Attention("llama", kLlama, sequences, 1, 65536 / sequences);
  }
  bench.Attention("llama", kLlama, 1, 1, 8192);
  bench.Attention("llama", kLlama, 1, 1, 512);
  bench.Attention("gpt-j", kGptJ, 16, 1, 1024);
  for (const int tokens : {512, 2048, 8192}) {
    bench.Attention("llama", kLlama, kMostRowsAtOnce / tokens, tokens, tokens);
  }
  bench.Attention("gpt-j", kGptJ, 4, 2048, 2048);

  for (const auto& [model, shape] : {std::pair{"deepseek-v3", LatentShape{128, 512, 64, 128, 128}},
                                     {"glm-4.7-flash", {20, 512, 64, 192, 256}}}) {
    bench.LatentAttention(model, shape, 1, 1, 8192);
    bench.LatentAttention(model, shape, 64, 1, 2048);
    bench.LatentAttention(model, shape, 1, 2048, 2048);
  }

  constexpr DeltaShape kQwenDelta{16, 48, 128, 128};
  for (const int sequences : {1, 32, 256}) bench.Delta("qwen3.5-27b", kQwenDelta, sequences, 1);
  bench.Delta("qwen3.5-27b", kQwenDelta, 1, 2048);
  bench.Delta("qwen3.5-27b", kQwenDelta, 8, 256);

  bench.Norm(1, 4096);
  bench.Norm(2048, 4096);
  for (const int rows : {1, 256}) {
    bench.Sample("greedy", rows, kVocabulary, {});
    bench.Sample("top-k 40", rows, kVocabulary, {.sampling = {.temperature = 0.7f, .top_k = 40}});
    bench.Sample("top-p 0.9", rows, kVocabulary, {.sampling = {.temperature = 1, .top_p = 0.9f}});
    bench.Sample("5 logprobs", rows, kVocabulary, {.top_logprobs = 5});
  }
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  const bool small = argc > 1 && std::string_view(argv[1]) == "--small";
  const int path = small ? 2 : 1;
  if (argc > path + 1 || (argc > path && argv[path][0] == '-')) {
    weft::Fail("usage: gpu_kernels_bench [--small] [CASES.jsonl]");
  }
  weft::Bench bench(small, argv[path]);
  weft::RunCases(bench);
}
