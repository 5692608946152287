#include "server/anthropic/request.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "runtime/base/status.h"
#include "runtime/chat/template_variables.h"
#include "server/json/chat_fields.h"
#include "server/json/constraints.h"
#include "server/json/field_names.h"
#include "server/json/settings.h"

namespace weft::anthropic {
namespace {

constexpr std::string_view kFields[] = {
    "max_tokens",  "messages", "output_config", "stop_sequences", "stream", "system",
    "temperature", "thinking", "tool_choice",   "tools",          "top_k",  "top_p"};

// Claude Code's block that starts so changes with each request, and would defeat the prefix cache.
constexpr std::string_view kBillingBlock = "x-anthropic-billing-header";

// No template has a place for `is_error`, so the text must say it.
std::string ReadResult(const JsonField& block) {
  std::string text = block["content"].is_set() ? ReadContent(block["content"]) : "";
  if (!block["is_error"].Or(false) || absl::StartsWithIgnoreCase(text, "error")) return text;
  return text.empty() ? "Error" : "Error: " + text;
}

// Builds a chat from messages that are lists of blocks.
class MessageReader {
 public:
  MessageReader(Chat& chat, FieldPaths& paths) : chat_(chat), paths_(paths) {}

  void Read(const std::string& role, const JsonField& content) {
    if (!content.is_list()) {
      NewTurn(role, content).content = content.Required<std::string>();
    } else if (role == "assistant") {
      NewTurn(role, content);
      for (const JsonField& block : content.items()) ReadAssistantBlock(block);
    } else {
      ReadBlocks(role, content);
    }
  }

 private:
  ChatMessage& NewTurn(const std::string& role, const JsonField& source) {
    return AddTurn(role, source, chat_, paths_);
  }

  void ReadAssistantBlock(const JsonField& block) {
    ChatMessage& turn = chat_.messages.back();
    const auto type = block["type"].Required<std::string>();
    if (type == "thinking") {
      AppendReasoning(block["thinking"].Required<std::string>(), turn);
    } else if (type == "tool_use") {
      AddPastCall({block["id"].Required<std::string>(), block["name"].Required<std::string>()},
                  block["input"], chat_, paths_);
    } else if (type != "redacted_thinking") {
      AppendPart(ReadTextPart(block), turn.content);
    }
  }

  // Each result of a tool is a turn of its own, and they come before the text.
  void ReadBlocks(const std::string& role, const JsonField& content) {
    std::string text;
    bool has_results = false;
    for (const JsonField& block : content.items()) {
      if (block["type"].Or(std::string()) == "tool_result") {
        ChatMessage& result = NewTurn("tool", block);
        result.tool_call_id = block["tool_use_id"].Required<std::string>();
        result.content = ReadResult(block);
        has_results = true;
        continue;
      }
      const std::string part = ReadTextPart(block);
      if (role != "system" || !part.starts_with(kBillingBlock)) AppendPart(part, text);
    }
    const bool is_needless = text.empty() && (has_results || role == "system");
    if (!is_needless) NewTurn(role, content).content = std::move(text);
  }

  Chat& chat_;
  FieldPaths& paths_;
};

void ReadMessages(const JsonField& body, Chat& chat, FieldPaths& paths) {
  MessageReader reader(chat, paths);
  if (!body["system"].is_empty()) reader.Read("system", body["system"]);
  const JsonField messages = body["messages"];
  if (messages.size() == 0) messages.Refuse("must have at least 1 message");
  for (size_t index = 0; index < messages.size() && body.status().ok(); ++index) {
    const JsonField message = messages.item(index);
    reader.Read(message["role"].Required<std::string>(), message["content"]);
  }
  // A last message from the assistant is the start of the reply.
  if (chat.messages.empty()) return;
  const ChatMessage& last = chat.messages.back();
  if (last.role != "assistant" || !last.tool_calls.empty()) return;
  chat.continue_final_message = !last.content.empty();
  paths.Add("chat.continue_final_message", "messages");
  if (!chat.continue_final_message) chat.messages.pop_back();
}

void ReadTools(const JsonField& body, Chat& chat, FieldPaths& paths) {
  const JsonField tools = body["tools"];
  for (size_t index = 0; index < tools.size() && body.status().ok(); ++index) {
    const JsonField tool = tools.item(index);
    // The other types are tools that only Anthropic's models know.
    if (tool["type"].Or<std::string>("custom") == "custom") {
      AddTool(tool, "input_schema", chat, paths);
    }
  }
  const JsonField choice = body["tool_choice"];
  chat.parallel_tool_calls = !choice["disable_parallel_tool_use"].Or(false);
  const auto type = choice["type"].Or<std::string>("auto");
  if (type == "none") {
    chat.tool_choice = {ToolChoice::Mode::kNone};
  } else if (type == "any") {
    chat.tool_choice = {ToolChoice::Mode::kRequired};
  } else if (type == "tool") {
    chat.tool_choice = {ToolChoice::Mode::kRequired, {choice["name"].Required<std::string>()}};
  } else if (type != "auto") {
    RefuseKind(choice["type"], "auto, any, tool or none");
  }
}

// As at Anthropic, a model thinks only if it is asked to.
std::string ReadEffort(const JsonField& body) {
  const JsonField type = body["thinking"]["type"];
  const auto word = type.Or<std::string>("disabled");
  if (word == "disabled") return "none";
  if (word != "enabled" && word != "adaptive") RefuseKind(type, "enabled, adaptive or disabled");
  return body["output_config"]["effort"].Or<std::string>("high");
}

}  // namespace

absl::StatusOr<Order> ParseRequest(std::string_view text) {
  WEFT_ASSIGN_OR_RETURN(const JsonField body, JsonField::Parse(text, "the body"));
  Order order;
  ReadSingleChatSettings(body, order);
  body["stop_sequences"].Read(order.request.stop);
  order.paths.Add("stop", "stop_sequences");
  ReadFlatFormat(body["output_config"]["format"], order);
  RefuseInFavorOf("output_config.format", body["output_format"]);
  for (const char* name : {"container", "mcp_servers"})
    RefuseIf(!body[name].is_empty(), body[name]);

  Chat chat = {.variables = ReadTemplateVariables(body["chat_template_kwargs"]),
               .reasoning_effort = ReadEffort(body)};
  order.paths.Add("chat.reasoning_effort", "output_config.effort");
  ReadMessages(body, chat, order.paths);
  ReadTools(body, chat, order.paths);
  order.request.inputs.emplace_back(std::move(chat));

  RefuseNearMisses(body, kFields);
  WEFT_RETURN_IF_ERROR(body.status());
  LogIgnoredFields(body);
  return order;
}

}  // namespace weft::anthropic
