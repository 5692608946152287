// The forms of a choice's `logprobs`, and of `prompt_logprobs`.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "runtime/generator/request.h"
#include "server/json/writer.h"

namespace weft::openai {

// A token's text, or else OpenAI's spelling for a part of a character.
std::string TokenText(const std::string& bytes);

// An entry for each token, as in a chat and in a response.
Json TokenLogprobs(std::span<const Logprob> tokens, int alternatives = kMaxTopLogprobs);
Json ChatLogprobs(std::span<const Logprob> tokens, int alternatives);

// As vLLM has it: a null for the prompt's first token, and then an object by token id for each of
// the others, which are `scored`.
Json PromptLogprobs(std::span<const Logprob> scored, int alternatives);

// The four parallel lists of /v1/completions.
class CompletionLogprobs {
 public:
  // `offset` counts the characters that the choice's text already has.
  CompletionLogprobs(size_t offset, int alternatives)
      : offset_(offset), alternatives_(alternatives) {}

  // An echo of `text`. Its first token has no logprob, and `scored` are the others.
  void AddPrompt(std::string_view text, const std::string& first_token,
                 std::span<const Logprob> scored);
  void AddReply(std::span<const Logprob> tokens);

  size_t offset() const { return offset_; }
  Json ToJson() const;

 private:
  void Add(const Logprob& token, size_t offset);

  size_t offset_;
  int alternatives_;
  Json tokens_ = Json::List();
  Json logprobs_ = Json::List();
  Json top_ = Json::List();
  Json offsets_ = Json::List();
};

}  // namespace weft::openai
