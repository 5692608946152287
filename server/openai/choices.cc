#include "server/openai/choices.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"
#include "runtime/base/utf8.h"

namespace weft::openai {
namespace {

size_t CharactersIn(std::string_view bytes) {
  return bytes.size() - std::ranges::count_if(bytes, IsContinuationByte);
}

// OpenAI's spelling for a part of a character.
std::string TokenText(const std::string& bytes) {
  if (!FindInvalidUtf8(bytes)) return bytes;
  std::string text = "bytes:";
  for (const unsigned char byte : bytes)
    absl::StrAppend(&text, "\\x", absl::Hex(byte, absl::kZeroPad2));
  return text;
}

// JSON has no infinity, and this is what OpenAI sends for it.
Json LogprobValue(const Logprob& token) {
  return std::isfinite(token.logprob) ? token.logprob : -9999.0;
}

Json FinishText(FinishReason reason) {
  if (reason == FinishReason::kNotFinished) return {};
  return reason == FinishReason::kStop ? "stop" : "length";
}

Json ChatToken(const Logprob& token) {
  const std::vector<unsigned char> bytes(token.bytes.begin(), token.bytes.end());
  return Json::Object()
      .Add("token", TokenText(token.bytes))
      .Add("logprob", LogprobValue(token))
      .Add("bytes", Json::ListOf(bytes));
}

Json ChatLogprobs(const std::vector<Logprob>& tokens) {
  Json content = Json::List();
  for (const Logprob& token : tokens) {
    Json top = Json::List();
    for (const Logprob& other : token.top) top.Add(ChatToken(other));
    content.Add(ChatToken(token).Add("top_logprobs", top));
  }
  return Json::Object().Add("content", content).Add("refusal", Json());
}

// The likeliest tokens, and the chosen one if it is not among them. Of two with the same text, the
// likelier has the key.
Json Alternatives(const Logprob& chosen) {
  Json top = Json::Object();
  std::set<std::string_view> keys;
  const auto add = [&](const Logprob& token) {
    if (keys.insert(token.bytes).second) top.Add(TokenText(token.bytes), LogprobValue(token));
  };
  std::ranges::for_each(chosen.top, add);
  add(chosen);
  return top;
}

// The four parallel lists of /v1/completions.
class CompletionLogprobs {
 public:
  // Offsets count back from the text's end, since a BOS and a space before it may be in the tokens
  // alone.
  void AddPrompt(const Echo& echo, std::span<const Logprob> scored) {
    auto offset = static_cast<int64_t>(CharactersIn(echo.text));
    for (const Logprob& token : scored) offset -= CharactersIn(token.bytes);
    tokens_.Add(echo.first_token);
    logprobs_.Add(Json());
    top_.Add(Json());
    offsets_.Add(0);
    for (const Logprob& token : scored) {
      Add(token, std::max<int64_t>(offset, 0));
      offset += CharactersIn(token.bytes);
    }
  }

  void Add(const Logprob& token, size_t offset) {
    tokens_.Add(TokenText(token.bytes));
    logprobs_.Add(LogprobValue(token));
    top_.Add(Alternatives(token));
    offsets_.Add(offset);
  }

  Json ToJson() const {
    return Json::Object()
        .Add("tokens", tokens_)
        .Add("token_logprobs", logprobs_)
        .Add("top_logprobs", top_)
        .Add("text_offset", offsets_);
  }

 private:
  Json tokens_ = Json::List();
  Json logprobs_ = Json::List();
  Json top_ = Json::List();
  Json offsets_ = Json::List();
};

}  // namespace

absl::StatusOr<Echo> Echo::Of(const Input& prompt, bool with_logprobs, const Generator& generator) {
  Echo echo;
  const auto* text = std::get_if<std::string>(&prompt);
  if (text) echo.text = *text;
  if (text && !with_logprobs) return echo;
  WEFT_ASSIGN_OR_RETURN(const TokenIds ids, generator.Tokenize(prompt, std::nullopt));
  if (!text) {
    WEFT_ASSIGN_OR_RETURN(echo.text, generator.Detokenize(ids, /*skip_special_tokens=*/false));
  }
  if (!with_logprobs || ids.empty()) return echo;
  WEFT_ASSIGN_OR_RETURN(echo.first_token,
                        generator.Detokenize({ids[0]}, /*skip_special_tokens=*/false));
  echo.scored_tokens = ids.size() - 1;
  return echo;
}

ChoiceFormatter::ChoiceFormatter(Endpoint endpoint, const Request& request, int first_index,
                                 std::optional<Echo> echo)
    : endpoint_(endpoint),
      options_(request.reply),
      logprobs_(request.settings.logprobs),
      first_index_(first_index),
      echo_(std::move(echo)) {}

std::vector<Json> ChoiceFormatter::Format(const Chunk& chunk) {
  prompt_logprobs_.insert(prompt_logprobs_.end(), chunk.prompt_logprobs.begin(),
                          chunk.prompt_logprobs.end());
  held_.Push({.choices = chunk.choices});
  if (echo_ && prompt_logprobs_.size() < echo_->scored_tokens && !chunk.usage) return {};

  std::vector<Json> choices;
  const Chunk news = held_.Pop();
  for (const ChoiceDelta& delta : news.choices) {
    if (progress_.size() <= delta.index) progress_.resize(delta.index + 1);
    Progress& progress = progress_[delta.index];
    Json& choice = choices.emplace_back(Json::Object().Add("index", first_index_ + delta.index));
    if (endpoint_ == Endpoint::kChat) {
      AddChat(delta, progress, choice);
    } else {
      AddCompletion(delta, progress, choice);
    }
    progress.has_begun = true;
    if (options_.return_token_ids) choice.Add("token_ids", Json::ListOf(delta.token_ids));
    choice.Add("finish_reason", FinishText(delta.finish_reason));
  }
  return choices;
}

void ChoiceFormatter::AddCompletion(const ChoiceDelta& delta, Progress& progress,
                                    Json& choice) const {
  const bool echoes = echo_ && !progress.has_begun;
  choice.Add("text", echoes ? echo_->text + delta.text : delta.text);
  if (!logprobs_) {
    choice.Add("logprobs", Json());
    return;
  }
  CompletionLogprobs logprobs;
  if (echoes) {
    logprobs.AddPrompt(*echo_, prompt_logprobs_);
    progress.characters = CharactersIn(echo_->text);
  }
  for (const Logprob& token : delta.logprobs) {
    logprobs.Add(token, progress.characters);
    progress.characters += CharactersIn(token.bytes);
  }
  choice.Add("logprobs", logprobs.ToJson());
}

void ChoiceFormatter::AddChat(const ChoiceDelta& delta, const Progress& progress,
                              Json& choice) const {
  Json message = Json::Object();
  if (!progress.has_begun) message.Add("role", "assistant");
  message.Add("content", delta.text);
  if (!options_.stream) message.Add("refusal", Json());
  choice.Add(options_.stream ? "delta" : "message", message);
  choice.Add("logprobs", logprobs_ ? ChatLogprobs(delta.logprobs) : Json());
}

}  // namespace weft::openai
