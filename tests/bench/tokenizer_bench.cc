// How the time to encode grows with the length of one word, and of ordinary text.

#include <string>

#include "benchmark/benchmark.h"
#include "runtime/text/tokenizer.h"

namespace weft {
namespace {

void Encode(benchmark::State& state, const std::string& fixture, const std::string& unit) {
  const auto tokenizer = Tokenizer::Load("tests/fixtures/text/forms/" + fixture).value();
  std::string text;
  while (text.size() < state.range(0)) text += unit;
  while (state.KeepRunning()) benchmark::DoNotOptimize(tokenizer->Encode(text, false));
  state.SetBytesProcessed(state.iterations() * text.size());
  state.SetComplexityN(state.range(0));
}

void Sizes(benchmark::internal::Benchmark* benchmark) {
  benchmark->RangeMultiplier(4)->Range(1 << 14, 1 << 20)->Unit(benchmark::kMillisecond);
  benchmark->Complexity();
}

BENCHMARK_CAPTURE(Encode, pieces_word, "llama2", "theweft")->Apply(Sizes);
BENCHMARK_CAPTURE(Encode, bytes_word, "qwen2", "theweft")->Apply(Sizes);
BENCHMARK_CAPTURE(Encode, bytes_spaces, "qwen2", " ")->Apply(Sizes);
BENCHMARK_CAPTURE(Encode, bytes_marks, "qwen2", "\u0301\u0316")->Apply(Sizes);
BENCHMARK_CAPTURE(Encode, bytes_prose, "qwen2", "The shuttle is in the loom, again. ")
    ->Apply(Sizes);

}  // namespace
}  // namespace weft
