// The entries of a reply's `choices`.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/generator/generator.h"
#include "server/json/writer.h"
#include "server/openai/request.h"

namespace weft::openai {

// Turns a request's chunks into choices: whole ones or, in a stream, deltas.
class ChoiceFormatter {
 public:
  // `options` and `prompts` must outlast it. It refuses to repeat more than it can hold.
  static absl::StatusOr<ChoiceFormatter> Make(Endpoint endpoint, const ReplyOptions& options,
                                              const Generator& generator,
                                              std::span<const TokenIds> prompts);

  // The delta that opens a choice of a streamed chat. OpenAI's SDK counts twice whatever else such
  // a delta holds.
  Json Opening(int index) const;

  // Call it before Format for the same chunk.
  void AddPromptLogprobs(const std::map<int, std::vector<Logprob>>& logprobs);
  Json Format(const ChoiceDelta& delta);
  // The `prompt_logprobs` of this choice.
  Json PromptLogprobsOf(int index) const;

  // What the prompt of this choice has come to so far.
  const Usage& usage(int index) const { return prompts_[index / options_->n].usage; }

 private:
  struct Prompt {
    std::span<const int32_t> ids;
    Usage usage;
    std::vector<Logprob> logprobs;
    // For the echo.
    std::string text;
    std::string first_token;  // The one that has no logprob.
  };

  struct Progress {
    bool has_begun = false;
    size_t characters = 0;
  };

  ChoiceFormatter(Endpoint endpoint, const ReplyOptions& options)
      : endpoint_(endpoint), options_(&options) {}

  absl::Status PrepareEcho(const Generator& generator);
  void AddCompletion(const ChoiceDelta& delta, const Prompt& prompt, Json& choice);
  void AddChat(const ChoiceDelta& delta, Json& choice) const;

  Endpoint endpoint_;
  const ReplyOptions* options_;
  std::vector<Prompt> prompts_;
  std::vector<Progress> progress_;  // For each choice.
};

}  // namespace weft::openai
