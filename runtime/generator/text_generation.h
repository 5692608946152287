#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/engine/engine.h"
#include "runtime/engine/outbox.h"
#include "runtime/generator/generator.h"
#include "runtime/text/text_stream.h"
#include "runtime/text/tokenizer.h"

namespace weft {

struct TokenTotals {
  std::atomic<int64_t> prompt{0};
  std::atomic<int64_t> cached{0};
  std::atomic<int64_t> generated{0};
};

// Turns a request's events into chunks of text, on its reader's thread. Stop strings are found
// here, so the engine may run a little past one; those tokens are dropped uncounted.
class TextGeneration final : public Generation {
 public:
  // What all of a generator's requests share.
  struct Shared {
    Engine& engine;
    const Tokenizer& tokenizer;
    TokenTotals& totals;
  };

  TextGeneration(const Shared& shared, const GenerateRequest& request, const TokenIds& prompt,
                 Provenance provenance, Outbox::Clock::time_point arrived);
  ~TextGeneration() override;

  // Call it once. `specs` are for the first choices; the others end at once, empty.
  absl::Status Submit(std::vector<SequenceSpec> specs, const std::function<void()>& wake);

  absl::StatusOr<std::optional<Chunk>> Poll() override;
  RequestSummary summary() const override;

 private:
  struct Choice {
    TextStream text;
    ChoiceDelta unsent;
    int tokens = 0;
    bool finished = false;
  };

  // Brings the text to where the resumed tokens left it. Says whether they already end the choice.
  FinishReason Replay(const SequenceSpec& spec);
  void Apply(const SequenceEvent& event, Chunk& chunk);
  void Finish(Choice& choice, FinishReason reason);
  Logprob Describe(const SampleResult& result) const;

  const Shared shared_;
  const bool logprobs_;
  const int top_logprobs_;
  const int min_tokens_;
  const Outbox::Clock::time_point arrived_;
  std::optional<Outbox::Clock::time_point> ended_;

  std::shared_ptr<Outbox> outbox_;
  SequenceId first_sequence_ = 0;
  Outbox::Contents taken_;
  std::vector<Choice> choices_;
  int unfinished_ = 0;
  std::optional<Provenance> unsent_provenance_;
  Usage usage_;
};

}  // namespace weft
