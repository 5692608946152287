#include "server/openai/chat_request.h"

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/chat/template_variables.h"
#include "server/json/chat_fields.h"
#include "server/json/field_names.h"
#include "server/openai/tools.h"

namespace weft::openai {
namespace {

constexpr std::string_view kMessageFields[] = {"content", "name", "reasoning_content",
                                               "tool_call_id", "tool_calls"};

// Of a tool, or of a call to one.
JsonField FunctionOf(const JsonField& entry) {
  if (entry["type"].Or<std::string>("function") != "function") {
    RefuseKind(entry["type"], "function");
  }
  if (!entry["function"].is_set()) entry["function"].Refuse("is required");
  return entry["function"];
}

void AddMessage(const JsonField& message, Chat& chat, FieldPaths& paths) {
  RefuseInFavorOf("tool_calls", message["function_call"]);
  for (const char* name : {"audio", "images"}) {
    if (!message[name].is_empty()) RefuseMedia(message[name]);
  }
  // Mistral's, Moonshot's and Ollama's names.
  for (const auto& [name, ours] : {std::pair{"prefix", "continue_final_message"},
                                   {"partial", "continue_final_message"},
                                   {"thinking", "reasoning_content"}}) {
    if (!message[name].is_neutral(0)) RefuseInFavorOf(ours, message[name]);
  }
  ChatMessage& turn = chat.messages.emplace_back();
  turn.role = ReadRole(message["role"]);
  const JsonField content = message["content"];
  const bool may_be_silent = turn.role == "assistant" || turn.role == "tool";
  if (content.is_set() || !may_be_silent) turn.content = ReadContent(content);
  message["name"].Read(turn.name);
  // vLLM's name for it, and DeepSeek's.
  for (const char* name : {"reasoning", "reasoning_content"}) message[name].Read(turn.reasoning);
  message["tool_call_id"].Read(turn.tool_call_id);
  for (const JsonField& call : message["tool_calls"].items()) {
    const JsonField function = FunctionOf(call);
    AddPastCall({call["id"].Or(std::string()), function["name"].Required<std::string>()},
                function["arguments"], chat, paths);
  }
  RefuseNearMisses(message, kMessageFields);
  LogIgnoredFields(message, "messages.");
}

void RefuseUnsupportedInChat(const JsonField& body, const Chat& chat) {
  if (!body["audio"].is_empty()) RefuseMedia(body["audio"]);
  for (const char* name : {"documents", "chat_template"}) {
    RefuseIf(!body[name].is_empty(), body[name]);
  }
  const JsonField old_choice = body["function_call"];
  const std::string word = old_choice.is_text() ? old_choice.Or(std::string()) : "";
  if (word != "none" && word != "auto") RefuseInFavorOf("tool_choice", old_choice);
  for (const char* name : {"echo", "add_special_tokens"}) {
    RefuseIf(body[name].Or(false), body[name]);
  }
  RefuseIf(body["web_search_options"].is_set(), body["web_search_options"]);
  RefuseIf(body["verbosity"].Or<std::string>("medium") != "medium", body["verbosity"]);
  for (const std::string& modality : body["modalities"].Or(std::vector<std::string>())) {
    if (modality != "text") RefuseMedia(body["modalities"]);
  }
  RefuseIf(!body["add_generation_prompt"].Or(true) && !chat.continue_final_message,
           body["add_generation_prompt"]);
}

}  // namespace

Chat ReadChat(const JsonField& body, FieldPaths& paths) {
  Chat chat = {.variables = ReadTemplateVariables(body["chat_template_kwargs"]),
               .reasoning_effort = body["reasoning_effort"].Or(std::string()),
               .continue_final_message = body["continue_final_message"].Or(false)};
  RefuseUnsupportedInChat(body, chat);
  const JsonField messages = body["messages"];
  if (!messages.is_set()) messages.Refuse("is required");
  for (size_t index = 0; index < messages.size() && body.status().ok(); ++index) {
    AddMessage(messages.item(index), chat, paths);
  }
  const JsonField tools = body["tools"];
  for (size_t index = 0; index < tools.size() && body.status().ok(); ++index) {
    AddTool(FunctionOf(tools.item(index)), "parameters", chat, paths);
  }
  ReadToolChoice(body, chat);
  return chat;
}

}  // namespace weft::openai
