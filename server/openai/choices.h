// The entries of a reply's `choices`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/generator/generator.h"
#include "server/json/writer.h"
#include "server/openai/request.h"
#include "server/service/backlog.h"

namespace weft::openai {

// What `echo` puts before a choice.
struct Echo {
  // Tokenizes, so it is for an intake thread.
  static absl::StatusOr<Echo> Of(const Input& prompt, bool with_logprobs,
                                 const Generator& generator);

  std::string text;
  std::string first_token;  // The one that has no logprob.
  size_t scored_tokens = 0;
};

// Turns the chunks of one prompt into choices: whole ones or, in a stream, deltas.
class ChoiceFormatter {
 public:
  // This prompt's choices are numbered from `first_index`.
  ChoiceFormatter(Endpoint endpoint, const Request& request, int first_index,
                  std::optional<Echo> echo);

  std::vector<Json> Format(const Chunk& chunk);

 private:
  struct Progress {
    bool has_begun = false;
    size_t characters = 0;
  };

  void AddCompletion(const ChoiceDelta& delta, Progress& progress, Json& choice) const;
  void AddChat(const ChoiceDelta& delta, const Progress& progress, Json& choice) const;

  const Endpoint endpoint_;
  const ReplyOptions options_;
  const bool logprobs_;
  const int first_index_;
  const std::optional<Echo> echo_;
  std::vector<Logprob> prompt_logprobs_;
  Backlog held_{0};  // Choices wait here until the prompt that they echo is scored.
  std::vector<Progress> progress_;
};

}  // namespace weft::openai
