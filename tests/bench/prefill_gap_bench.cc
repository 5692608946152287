// prefill_gap_bench FOLDER: how long a running stream waits for a token while an 8,000-token prompt
// prefills, beside the time of a full batch at depth 0. Default flags, on the CPU.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <memory>
#include <utility>

#include "kernels/check.h"
#include "runtime/generator/generator.h"
#include "tests/support/random.h"
#include "tests/support/signal.h"

namespace weft {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr int kFullBatch = 512;
constexpr int kLongPrompt = 8000;
constexpr int kRounds = 3;

// The longest time between two tokens of a stream, from when a prompt arrives until its first
// token.
Seconds LongestGap(Generator& generator, Random& random, int prompt_length) {
  const auto request = [&](int length, int max_tokens) {
    TokenIds ids(length);
    for (int32_t& id : ids) id = random.Below(generator.info().vocabulary_size);
    return GenerateRequest{.input = ids, .max_tokens = max_tokens, .ignore_eos = true};
  };
  Signal woken;
  const auto stream = generator.Start(request(16, 4000), [&] { woken.Post(); }).value();
  woken.Await();
  const auto prefill = generator.Start(request(prompt_length, 1), [] {}).value();

  Seconds longest{};
  for (auto last = Clock::now(); !prefill->Poll().value();) {
    woken.Await();
    WEFT_CHECK(stream->Poll().ok());
    const auto now = Clock::now();
    longest = std::max<Seconds>(longest, now - std::exchange(last, now));
  }
  return longest;
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: prefill_gap_bench FOLDER\n", stderr);
    return 2;
  }
  const auto generator =
      weft::Generator::Load({.folder = argv[1], .device = weft::DeviceKind::kCpu});
  if (!generator.ok()) {
    std::fprintf(stderr, "%s\n", generator.status().ToString().c_str());
    return 1;
  }

  weft::Random random(1);
  for (int round = 0; round < weft::kRounds; ++round) {
    // The stream's own token fills the batch.
    const auto full_batch = weft::LongestGap(**generator, random, weft::kFullBatch - 1);
    const auto gap = weft::LongestGap(**generator, random, weft::kLongPrompt);
    std::printf("full batch %.0f ms, longest gap %.0f ms, ratio %.2f\n", 1000 * full_batch.count(),
                1000 * gap.count(), gap / full_batch);
  }
  return 0;
}
