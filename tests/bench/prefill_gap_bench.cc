// prefill_gap_bench FOLDER THREADS PROMPT_TOKENS [MAX_BATCH_TOKENS]: how long a running stream
// waits for its tokens while a prompt is prefilled beside it, and how long the prompt takes with
// and without the stream. On the CPU. The first round is the first work after loading.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <memory>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "kernels/check.h"
#include "runtime/generator/generator.h"
#include "tests/support/random.h"
#include "tests/support/signal.h"

namespace weft {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kRounds = 2;

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

GenerateRequest RandomRequest(const Generator& generator, Random& random, int prompt_length,
                              int max_tokens) {
  TokenIds ids(prompt_length);
  for (int32_t& id : ids) id = random.Below(generator.info().vocabulary_size);
  return {.inputs = {ids}, .max_tokens = max_tokens, .ignore_eos = true};
}

// The times between a stream's tokens, from when a prompt arrives until its first token.
std::vector<double> Gaps(Generator& generator, Random& random, int prompt_length) {
  Signal woken;
  const auto start = [&](int length, int max_tokens) {
    return generator
        .Start(RandomRequest(generator, random, length, max_tokens), {[&] { woken.Post(); }})
        .value();
  };
  const auto stream = start(16, 4000);
  woken.Await();
  const auto prefill = start(prompt_length, 1);

  std::vector<double> gaps;
  for (auto last = Clock::now(); !prefill->Poll().value(); last = Clock::now()) {
    woken.Await();
    WEFT_CHECK(stream->Poll().ok());
    gaps.push_back(SecondsSince(last));
  }
  return gaps;
}

double TimeAlone(Generator& generator, Random& random, int prompt_length) {
  Signal woken;
  const auto start = Clock::now();
  const auto prefill =
      generator.Start(RandomRequest(generator, random, prompt_length, 1), {[&] { woken.Post(); }})
          .value();
  woken.Await();
  return SecondsSince(start);
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  if (argc != 4 && argc != 5) {
    std::fputs("usage: prefill_gap_bench FOLDER THREADS PROMPT_TOKENS [MAX_BATCH_TOKENS]\n",
               stderr);
    return 2;
  }
  weft::GeneratorOptions options{
      .model = argv[1], .device = weft::DeviceKind::kCpu, .threads = std::stoi(argv[2])};
  const int prompt_length = std::stoi(argv[3]);
  if (argc == 5) options.max_batch_tokens = std::stoi(argv[4]);
  const auto generator = weft::Generator::Load(options);
  if (!generator.ok()) {
    std::fprintf(stderr, "%s\n", generator.status().ToString().c_str());
    return 1;
  }

  weft::Random random(1);
  for (int round = 0; round < weft::kRounds; ++round) {
    std::vector<double> gaps = weft::Gaps(**generator, random, prompt_length);
    std::ranges::sort(gaps);
    std::printf(
        "%zu gaps: median %.2f s, longest %.2f s; the prompt took %.1f s, and %.1f s alone\n",
        gaps.size(), gaps[gaps.size() / 2], gaps.back(), std::reduce(gaps.begin(), gaps.end()),
        weft::TimeAlone(**generator, random, prompt_length));
  }
  return 0;
}
