#include "server/openai/request.h"

#include <algorithm>
#include <string>
#include <utility>

#include "runtime/base/status.h"
#include "server/json/field_names.h"
#include "server/json/settings.h"
#include "server/openai/chat_request.h"

namespace weft::openai {
namespace {

constexpr std::string_view kStreamOptions[] = {"include_usage", "continuous_usage_stats"};

void AddPrompt(const JsonField& prompt, Request& request) {
  const std::string text = prompt.is_list() ? "" : prompt.Required<std::string>();
  request.order.request.inputs.push_back(prompt.is_list() ? Input(prompt.Or(TokenIds()))
                                                          : Input(text));
  if (request.reply.echo) request.reply.prompt_texts.push_back(text);
}

absl::Status ReadCompletion(const JsonField& body, int max_choices, Request& request) {
  GenerateRequest& generate = request.order.request;
  generate.fallbacks = kCompletionFallbacks;
  ReadCompletionSettings(body, request.order);
  body["echo"].Read(request.reply.echo);
  generate.prompt_logprobs = request.reply.echo && generate.logprobs;

  const JsonField prompt = body["prompt"];
  if (prompt.is_list() && !prompt.is_empty() && !prompt.item(0).is_number()) {
    WEFT_RETURN_IF_ERROR(CheckListSize("prompt", prompt.size(), generate, max_choices));
    for (const JsonField& item : prompt.items()) AddPrompt(item, request);
  } else {
    AddPrompt(prompt, request);
  }
  return absl::OkStatus();
}

void ReadChatCompletion(const JsonField& body, Request& request) {
  GenerateRequest& generate = request.order.request;
  generate.fallbacks = kChatFallbacks;
  ReadSettings(body, request.order);
  generate.inputs.emplace_back(ReadChat(body, request.order.paths));
  const JsonField choice = body["tool_choice"];
  request.reply.names_tool =
      choice.is_object() && choice["type"].Or(std::string()) != "allowed_tools";
  body["logprobs"].Read(generate.logprobs);
  body["top_logprobs"].Read(generate.top_logprobs);
}

void ReadReplyOptions(const JsonField& body, Request& request) {
  ReplyOptions& reply = request.reply;
  reply.n = request.order.request.n.value_or(1);
  reply.logprobs = request.order.request.logprobs;
  reply.top_logprobs = request.order.request.top_logprobs;
  body["stream"].Read(reply.stream);
  request.order.stream = reply.stream;
  body["return_token_ids"].Read(reply.return_token_ids);
  const JsonField stream_options = body["stream_options"];
  stream_options["include_usage"].Read(reply.include_usage);
  stream_options["continuous_usage_stats"].Read(reply.continuous_usage);
  RefuseNearMisses(stream_options, kStreamOptions);
}

// The engine has one number of alternatives for a prompt and its reply, so it gets the larger.
void ReadPromptLogprobs(const JsonField& field, Request& request) {
  const std::optional<int> count = request.reply.prompt_logprobs =
      field.Integer(0, kMaxTopLogprobs);
  if (!count) return;
  if (request.reply.stream) field.Refuse("cannot be streamed; leave out stream");
  GenerateRequest& generate = request.order.request;
  generate.prompt_logprobs = true;
  // One that is negative stays, to be refused.
  if (generate.top_logprobs >= 0) generate.top_logprobs = std::max(generate.top_logprobs, *count);
}

}  // namespace

absl::StatusOr<Request> ParseRequest(Endpoint endpoint, std::string_view text, int max_choices) {
  WEFT_ASSIGN_OR_RETURN(const JsonField body, JsonField::Parse(text, "the body"));
  Request request;
  body["model"].Read(request.order.request.model);
  if (endpoint == Endpoint::kChat) {
    ReadChatCompletion(body, request);
  } else {
    WEFT_RETURN_IF_ERROR(ReadCompletion(body, max_choices, request));
  }
  ReadReplyOptions(body, request);
  ReadPromptLogprobs(body["prompt_logprobs"], request);
  RefuseForeignSettings(body);
  WEFT_RETURN_IF_ERROR(body.status());
  LogIgnoredFields(body);
  LogIgnoredFields(body["stream_options"], "stream_options.");
  return request;
}

}  // namespace weft::openai
