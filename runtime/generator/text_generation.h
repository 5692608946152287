#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/chat/reply_parser.h"
#include "runtime/engine/engine.h"
#include "runtime/engine/outbox.h"
#include "runtime/generator/generator.h"
#include "runtime/generator/sequence_specs.h"
#include "runtime/text/text_stream.h"
#include "runtime/text/tokenizer.h"

namespace weft {

struct TokenTotals {
  std::atomic<int64_t> prompt{0};
  std::atomic<int64_t> cached{0};
  std::atomic<int64_t> generated{0};
};

// Turns a request's events into chunks, on its reader's thread. Stop strings are found
// here, so the engine may run a little past one; those tokens are dropped uncounted.
class TextGeneration final : public Generation {
 public:
  // What all of a generator's requests share.
  struct Shared {
    Engine& engine;
    const Tokenizer& tokenizer;
    TokenTotals& totals;
  };

  // `plans` has one for each prompt.
  TextGeneration(const Shared& shared, const GenerateRequest& request,
                 std::vector<TokenIds> prompts,
                 std::span<const std::shared_ptr<const ReplyPlan>> plans, Provenance provenance,
                 Outbox::Clock::time_point arrived);
  ~TextGeneration() override;

  // Call it once. Choices that have no spec end at once, empty.
  absl::Status Submit(SequenceSpecs work, const Reader& reader);

  std::span<const TokenIds> prompts() const override { return prompts_; }
  absl::StatusOr<std::optional<Chunk>> Poll() override;
  RequestSummary summary() const override;

 private:
  struct Choice {
    TextStream text;
    ReplyParser parser;
    ChoiceDelta unsent;
    int tokens = 0;
    int reasoning_tokens = 0;
    bool finished = false;
  };

  struct PromptProgress {
    int cached_tokens = 0;
    size_t unscored_tokens = 0;  // Its choices are held back until none is left.
  };

  // Brings the text to where the resumed tokens left it. Says whether they already end the choice.
  FinishReason Replay(const SequenceSpec& spec);
  absl::Status Apply(const SequenceEvent& event, Chunk& chunk);
  // Takes the choice's latest token. Says whether a stop string has ended the choice.
  bool Read(Choice& choice, int32_t token, ReplyEvents& events);
  void AddUnsent(Chunk& chunk);
  void Finish(Choice& choice, FinishReason reason);
  Logprob Describe(const SampleResult& result) const;

  const Shared shared_;
  const std::vector<TokenIds> prompts_;
  const int choices_per_prompt_;
  const bool logprobs_;
  const int top_logprobs_;
  const int min_tokens_;
  const Outbox::Clock::time_point arrived_;
  std::optional<Outbox::Clock::time_point> ended_;

  std::shared_ptr<Outbox> outbox_;
  SequenceId first_sequence_ = 0;
  std::vector<int> choice_of_;  // For each sequence, from the first.
  Outbox::Contents taken_;
  std::vector<PromptProgress> progress_;
  std::vector<Choice> choices_;
  int unfinished_ = 0;
  std::optional<Provenance> unsent_provenance_;
  Usage usage_;
};

}  // namespace weft
