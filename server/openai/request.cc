#include "server/openai/request.h"

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"
#include "runtime/base/utf8.h"
#include "runtime/chat/template_variables.h"
#include "server/json/field_names.h"
#include "server/json/settings.h"

namespace weft::openai {
namespace {

constexpr std::string_view kMessageFields[] = {"content", "name", "reasoning_content"};
constexpr std::string_view kStreamOptions[] = {"include_usage", "continuous_usage_stats"};

void AddPrompt(const JsonField& prompt, Request& request) {
  const std::string text = prompt.is_list() ? "" : prompt.Required<std::string>();
  request.generate.inputs.push_back(prompt.is_list() ? Input(prompt.Or(TokenIds())) : Input(text));
  if (request.reply.echo) request.reply.prompt_texts.push_back(text);
}

absl::Status ReadCompletion(const JsonField& body, int max_choices, Request& request) {
  GenerateRequest& generate = request.generate;
  generate.fallbacks = kCompletionFallbacks;
  ReadCompletionSettings(body, generate);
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
  for (const char* name : {"tool_calls", "function_call", "audio", "images"}) {
    RefuseIf(!message[name].is_empty(), message[name]);
  }
  // Mistral's, Moonshot's and Ollama's names.
  for (const auto& [name, ours] : {std::pair{"prefix", "continue_final_message"},
                                   {"partial", "continue_final_message"},
                                   {"thinking", "reasoning_content"}}) {
    if (message[name].is_neutral(0)) continue;
    message[name].Refuse(absl::StrCat("is not supported; use ", ours), Reason::kUnsupported);
  }
  auto role = message["role"].Required<std::string>();
  // OpenAI's newer name for it, which few templates know.
  if (role == "developer") role = "system";
  const JsonField content = message["content"];
  const bool said_nothing = role == "assistant" && !content.is_set();
  ChatMessage result = {std::move(role), said_nothing ? "" : ReadContent(content)};
  message["name"].Read(result.name);
  // DeepSeek's name for it, and vLLM's.
  for (const char* name : {"reasoning", "reasoning_content"}) message[name].Read(result.reasoning);
  RefuseNearMisses(message, kMessageFields);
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
  RefuseIf(body["verbosity"].Or<std::string>("medium") != "medium", body["verbosity"]);
  for (const std::string& modality : body["modalities"].Or(std::vector<std::string>())) {
    RefuseIf(modality != "text", body["modalities"]);
  }
  RefuseIf(!body["add_generation_prompt"].Or(true) && !chat.continue_final_message,
           body["add_generation_prompt"]);
}

void ReadChat(const JsonField& body, GenerateRequest& generate) {
  generate.fallbacks = kChatFallbacks;
  ReadSettings(body, generate);
  Chat chat = {.variables = ReadTemplateVariables(body["chat_template_kwargs"]),
               .reasoning_effort = body["reasoning_effort"].Or(std::string()),
               .continue_final_message = body["continue_final_message"].Or(false)};
  RefuseUnsupportedInChat(body, chat);
  const JsonField messages = body["messages"];
  if (!messages.is_set()) messages.Refuse("is required");
  for (size_t index = 0; index < messages.size() && body.status().ok(); ++index) {
    chat.messages.push_back(ReadMessage(messages.item(index)));
  }
  generate.inputs.emplace_back(std::move(chat));
  body["logprobs"].Read(generate.logprobs);
  body["top_logprobs"].Read(generate.top_logprobs);
}

void ReadReplyOptions(const JsonField& body, Request& request) {
  ReplyOptions& reply = request.reply;
  reply.n = request.generate.n.value_or(1);
  reply.logprobs = request.generate.logprobs;
  reply.top_logprobs = request.generate.top_logprobs;
  body["stream"].Read(reply.stream);
  body["return_token_ids"].Read(reply.return_token_ids);
  const JsonField stream_options = body["stream_options"];
  stream_options["include_usage"].Read(reply.include_usage);
  stream_options["continuous_usage_stats"].Read(reply.continuous_usage);
  RefuseNearMisses(stream_options, kStreamOptions);
}

}  // namespace

absl::StatusOr<Request> ParseRequest(Endpoint endpoint, std::string_view text, int max_choices) {
  WEFT_ASSIGN_OR_RETURN(const JsonField body, JsonField::Parse(text, "the body"));
  Request request;
  body["model"].Read(request.generate.model);
  if (endpoint == Endpoint::kChat) {
    ReadChat(body, request.generate);
  } else {
    WEFT_RETURN_IF_ERROR(ReadCompletion(body, max_choices, request));
  }
  ReadReplyOptions(body, request);
  RefuseForeignSettings(body);
  WEFT_RETURN_IF_ERROR(body.status());
  LogIgnoredFields(body);
  LogIgnoredFields(body["stream_options"], "stream_options.");
  return request;
}

}  // namespace weft::openai
