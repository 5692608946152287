#include "server/openai/choices.h"

#include "absl/strings/str_cat.h"
#include "runtime/base/field_error.h"
#include "runtime/base/status.h"
#include "server/json/settings.h"
#include "server/openai/logprobs.h"
#include "server/service/call_deltas.h"
#include "server/service/whole_reply.h"

namespace weft::openai {
namespace {

constexpr size_t kBytesPerTokenId = 8;  // Its digits and a comma.

// As at OpenAI, the call that a request named ends with "stop".
Json FinishText(const ChoiceDelta& delta, const ReplyOptions& options) {
  if (delta.finish_reason == FinishReason::kNotFinished) return {};
  if (delta.finish_reason == FinishReason::kLength) return "length";
  return delta.awaits_tool_results && !options.names_tool ? "tool_calls" : "stop";
}

// Clients join the strings that come again, so only a call's first entry has its id and name.
Json CallJson(const CallDelta& call, bool in_stream) {
  Json entry = Json::Object();
  Json function = Json::Object();
  if (in_stream) entry.Add("index", call.index);
  if (!call.name.empty()) {
    entry.Add("id", "call_" + call.id).Add("type", "function");
    function.Add("name", call.name);
  }
  return entry.Add("function", function.Add("arguments", call.arguments));
}

// Each choice of a completion repeats those of its prompt.
absl::Status CheckPromptLogprobs(std::span<const TokenIds> prompts, int alternatives, int repeats) {
  size_t entries = 0;
  for (const TokenIds& ids : prompts) entries += ids.size() * (1 + alternatives) * repeats;
  if (entries <= kMostWholeReplyEntries) return absl::OkStatus();
  return InvalidField(
      "prompt_logprobs",
      absl::StrCat("makes over ", kMostWholeReplyEntries,
                   " tokens and alternatives; lower it or n, or send fewer prompts"));
}

}  // namespace

absl::StatusOr<ChoiceFormatter> ChoiceFormatter::Make(Endpoint endpoint,
                                                      const ReplyOptions& options,
                                                      const Generator& generator,
                                                      std::span<const TokenIds> prompts) {
  ChoiceFormatter formatter(endpoint, options);
  formatter.progress_.resize(prompts.size() * options.n);
  for (const TokenIds& ids : prompts) {
    formatter.prompts_.push_back({ids, {.prompt_tokens = static_cast<int>(ids.size())}});
  }
  if (options.echo) WEFT_RETURN_IF_ERROR(formatter.PrepareEcho(generator));
  if (options.prompt_logprobs) {
    WEFT_RETURN_IF_ERROR(CheckPromptLogprobs(prompts, *options.prompt_logprobs,
                                             endpoint == Endpoint::kChat ? 1 : options.n));
  }
  size_t repeated = 0;
  for (const Prompt& prompt : formatter.prompts_) {
    repeated += prompt.text.size();
    if (endpoint != Endpoint::kChat && options.return_token_ids) {
      repeated += prompt.ids.size() * kBytesPerTokenId;
    }
  }
  WEFT_RETURN_IF_ERROR(
      CheckRepeatedPrompts(options.echo ? "echo" : "return_token_ids", repeated, options.n));
  return formatter;
}

absl::Status ChoiceFormatter::PrepareEcho(const Generator& generator) {
  size_t entries = 0;
  for (size_t index = 0; index < prompts_.size(); ++index) {
    Prompt& prompt = prompts_[index];
    if (options_->logprobs) {
      entries += (prompt.ids.size() - 1) * (1 + options_->top_logprobs) * options_->n;
      WEFT_ASSIGN_OR_RETURN(prompt.first_token,
                            generator.Detokenize({prompt.ids[0]}, /*skip_special_tokens=*/false));
    }
    prompt.text = options_->prompt_texts[index];
    if (!prompt.text.empty()) continue;
    WEFT_ASSIGN_OR_RETURN(prompt.text,
                          generator.Detokenize(TokenIds(prompt.ids.begin(), prompt.ids.end()),
                                               /*skip_special_tokens=*/false));
  }
  if (entries <= kMostWholeReplyEntries) return absl::OkStatus();
  return InvalidField(
      "echo", absl::StrCat("makes over ", kMostWholeReplyEntries,
                           " tokens and alternatives; lower n or logprobs, or send fewer prompts"));
}

Json ChoiceFormatter::Opening(int index) const {
  Json choice = Json::Object()
                    .Add("index", index)
                    .Add("delta", Json::Object().Add("role", "assistant").Add("content", ""))
                    .Add("logprobs", Json());
  if (options_->return_token_ids) choice.Add("token_ids", Json::List());
  return choice.Add("finish_reason", Json());
}

void ChoiceFormatter::AddPromptLogprobs(const std::map<int, std::vector<Logprob>>& logprobs) {
  for (const auto& [index, more] : logprobs) {
    std::vector<Logprob>& kept = prompts_[index].logprobs;
    kept.insert(kept.end(), more.begin(), more.end());
  }
}

Json ChoiceFormatter::PromptLogprobsOf(int index) const {
  return PromptLogprobs(prompts_[index / options_->n].logprobs,
                        options_->prompt_logprobs.value_or(0));
}

Json ChoiceFormatter::Format(const ChoiceDelta& delta) {
  Prompt& prompt = prompts_[delta.index / options_->n];
  prompt.usage.cached_tokens = delta.cached_tokens;
  prompt.usage.completion_tokens += static_cast<int>(delta.token_ids.size());
  Json choice = Json::Object().Add("index", delta.index);
  if (endpoint_ == Endpoint::kChat) {
    AddChat(delta, choice);
  } else {
    AddCompletion(delta, prompt, choice);
  }
  if (options_->return_token_ids) choice.Add("token_ids", Json::ListOf(delta.token_ids));
  choice.Add("finish_reason", FinishText(delta, *options_));
  return choice;
}

void ChoiceFormatter::AddCompletion(const ChoiceDelta& delta, const Prompt& prompt, Json& choice) {
  Progress& progress = progress_[delta.index];
  const bool is_first = !progress.has_begun;
  const bool echoes = options_->echo && is_first;
  progress.has_begun = true;
  choice.Add("text", echoes ? prompt.text + delta.events.text() : delta.events.text());
  if (options_->logprobs) {
    CompletionLogprobs logprobs(progress.characters, options_->top_logprobs);
    if (echoes) logprobs.AddPrompt(prompt.text, prompt.first_token, prompt.logprobs);
    logprobs.AddReply(delta.logprobs);
    progress.characters = logprobs.offset();
    choice.Add("logprobs", logprobs.ToJson());
  } else {
    choice.Add("logprobs", Json());
  }
  if (options_->prompt_logprobs) choice.Add("prompt_logprobs", PromptLogprobsOf(delta.index));
  if (options_->return_token_ids && is_first) {
    choice.Add("prompt_token_ids", Json::ListOf(prompt.ids));
  }
}

void ChoiceFormatter::AddChat(const ChoiceDelta& delta, Json& choice) const {
  const bool in_stream = options_->stream;
  const std::string text = delta.events.text();
  const std::string reasoning = delta.events.reasoning();
  const std::vector<CallDelta> calls = CallDeltas(delta.events);
  Json message = Json::Object();
  if (!in_stream) message.Add("role", "assistant").Add("refusal", Json());
  message.Add("content", !in_stream && text.empty() && !calls.empty() ? Json() : Json(text));
  if (!reasoning.empty()) message.Add("reasoning", reasoning);
  if (!calls.empty()) {
    Json entries = Json::List();
    for (const CallDelta& call : calls) entries.Add(CallJson(call, in_stream));
    message.Add("tool_calls", entries);
  }
  choice.Add(in_stream ? "delta" : "message", message);
  choice.Add("logprobs",
             options_->logprobs ? ChatLogprobs(delta.logprobs, options_->top_logprobs) : Json());
}

}  // namespace weft::openai
