#include "server/openai/request.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"
#include "runtime/base/utf8.h"
#include "runtime/chat/template_variables.h"
#include "server/json/settings.h"

namespace weft::openai {
namespace {

constexpr int kDefaultCompletionTokens = 16;

Input ReadPrompt(const JsonField& prompt) {
  if (prompt.is_list()) return prompt.Or(TokenIds());
  return prompt.Required<std::string>();
}

void ReadPrompts(const JsonField& prompt, int max_choices, Request& request) {
  const bool is_many = prompt.is_list() && !prompt.is_empty() && !prompt.item(0).is_number();
  if (!is_many) return request.prompts.push_back(ReadPrompt(prompt));
  const size_t choices = prompt.size() * std::max(1, request.settings.n.value_or(1));
  if (prompt.size() > 1 && choices > max_choices) {
    return prompt.Refuse(absl::StrCat("has ", prompt.size(), " entries, which make ", choices,
                                      " choices; the limit is ", max_choices, " (--max-queue)"));
  }
  for (size_t index = 0; index < prompt.size(); ++index) {
    request.prompts.push_back(ReadPrompt(prompt.item(index)));
  }
}

void ReadCompletion(const JsonField& body, int max_choices, Request& request) {
  GenerateRequest& settings = request.settings;
  if (!settings.max_tokens) {
    settings.max_tokens = std::max(kDefaultCompletionTokens, settings.min_tokens);
  }
  ReadPrompts(body["prompt"], max_choices, request);
  ReadLogprobCount(body["logprobs"], settings);
  body["echo"].Read(request.reply.echo);
  settings.prompt_logprobs = request.reply.echo && settings.logprobs;
  RefuseIf(!body["add_special_tokens"].Or(true), body["add_special_tokens"]);
}

// Parts are joined as vLLM joins them.
std::string ReadContent(const JsonField& content) {
  if (!content.is_list()) return content.Required<std::string>();
  std::string text;
  for (size_t index = 0; index < content.size() && content.status().ok(); ++index) {
    const JsonField part = content.item(index);
    if (const auto type = part["type"].Required<std::string>(); type != "text") {
      part["type"].Refuse(
          absl::StrCat("is \"", std::string(Utf8Prefix(type, 32)), "\"; only text is supported"));
    }
    absl::StrAppend(&text, index > 0 ? "\n" : "", part["text"].Required<std::string>());
  }
  return text;
}

ChatMessage ReadMessage(const JsonField& message) {
  for (const char* name : {"tool_calls", "function_call", "audio"}) {
    RefuseIf(!message[name].is_empty(), message[name]);
  }
  auto role = message["role"].Required<std::string>();
  // OpenAI's newer name for it, which few templates know.
  if (role == "developer") role = "system";
  const JsonField content = message["content"];
  const bool said_nothing = role == "assistant" && !content.is_set();
  ChatMessage result = {std::move(role), said_nothing ? "" : ReadContent(content)};
  LogIgnoredFields(message, "messages.");
  return result;
}

void RefuseUnsupportedInChat(const JsonField& body, const Chat& chat) {
  for (const char* name : {"audio", "documents", "chat_template"}) {
    RefuseIf(!body[name].is_empty(), body[name]);
  }
  for (const char* name : {"tool_choice", "function_call"}) {
    const std::string choice = body[name].is_text() ? body[name].Or(std::string()) : "";
    RefuseIf(body[name].is_set() && choice != "none" && choice != "auto", body[name]);
  }
  for (const char* name : {"echo", "add_special_tokens"})
    RefuseIf(body[name].Or(false), body[name]);
  RefuseIf(body["web_search_options"].is_set(), body["web_search_options"]);
  for (const std::string& modality : body["modalities"].Or(std::vector<std::string>())) {
    RefuseIf(modality != "text", body["modalities"]);
  }
  RefuseIf(!body["add_generation_prompt"].Or(true) && !chat.continue_final_message,
           body["add_generation_prompt"]);
}

void ReadChat(const JsonField& body, Request& request) {
  Chat chat = {.variables = ReadTemplateVariables(body["chat_template_kwargs"]),
               .continue_final_message = body["continue_final_message"].Or(false)};
  RefuseUnsupportedInChat(body, chat);
  const JsonField messages = body["messages"];
  if (!messages.is_set()) messages.Refuse("is required");
  for (size_t index = 0; index < messages.size() && body.status().ok(); ++index) {
    chat.messages.push_back(ReadMessage(messages.item(index)));
  }
  request.prompts.emplace_back(std::move(chat));
  body["logprobs"].Read(request.settings.logprobs);
  body["top_logprobs"].Read(request.settings.top_logprobs);
}

}  // namespace

absl::StatusOr<Request> ParseRequest(Endpoint endpoint, std::string_view text, int max_choices) {
  WEFT_ASSIGN_OR_RETURN(const JsonField body, JsonField::Parse(text, "the body"));
  Request request;
  body["model"].Read(request.settings.model);
  ReadSettings(body, request.settings);
  if (endpoint == Endpoint::kChat) {
    ReadChat(body, request);
  } else {
    ReadCompletion(body, max_choices, request);
  }

  const JsonField stream_options = body["stream_options"];
  body["stream"].Read(request.reply.stream);
  stream_options["include_usage"].Read(request.reply.include_usage);
  stream_options["continuous_usage_stats"].Read(request.reply.continuous_usage);
  body["return_token_ids"].Read(request.reply.return_token_ids);
  WEFT_RETURN_IF_ERROR(body.status());
  LogIgnoredFields(body);
  LogIgnoredFields(stream_options, "stream_options.");
  return request;
}

}  // namespace weft::openai
