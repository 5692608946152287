#include "server/json/chat_fields.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace weft {

void RefuseMedia(const JsonField& field) {
  const std::string what = field.name() == "type" ? Quoted(field.Or(std::string())) : "set";
  field.Refuse(absl::StrCat("is ", what, ", but Weft serves text only"), Reason::kUnsupported);
}

std::string ReadTextPart(const JsonField& part) {
  // vLLM takes these with no type.
  for (const char* name : {"image_url", "audio_url", "video_url", "input_audio"}) {
    if (!part["type"].is_set() && part[name].is_set()) RefuseMedia(part[name]);
  }
  const auto type = part["type"].Required<std::string>();
  if (type == "refusal") return part["refusal"].Required<std::string>();
  if (type != "text" && !type.ends_with("_text")) RefuseMedia(part["type"]);
  return part["text"].Required<std::string>();
}

std::string ReadContent(const JsonField& content) {
  if (!content.is_list()) return content.Required<std::string>();
  std::string text;
  for (size_t index = 0; index < content.size() && content.status().ok(); ++index) {
    absl::StrAppend(&text, index > 0 ? "\n" : "", ReadTextPart(content.item(index)));
  }
  return text;
}

void AppendPart(const std::string& part, std::string& text) {
  absl::StrAppend(&text, text.empty() || part.empty() ? "" : "\n", part);
}

void AppendReasoning(const std::string& part, ChatMessage& turn) {
  if (!turn.reasoning) turn.reasoning.emplace();
  AppendPart(part, *turn.reasoning);
}

ChatMessage& AddTurn(std::string role, const JsonField& source, Chat& chat, FieldPaths& paths) {
  paths.Add(absl::StrCat("chat.messages[", chat.messages.size(), "]"), source.path());
  return chat.messages.emplace_back(ChatMessage{std::move(role)});
}

std::string ReadRole(const JsonField& role) {
  const auto name = role.Required<std::string>();
  return name == "developer" ? "system" : name;
}

void AddTool(const JsonField& function, const char* schema_name, Chat& chat, FieldPaths& paths) {
  const JsonField schema = function[schema_name];
  const std::string native = absl::StrCat("chat.tools[", chat.tools.size(), "]");
  paths.Add(native, function.path());
  paths.Add(native + ".parameters", schema.path());
  Tool& tool = chat.tools.emplace_back();
  tool.name = function["name"].Required<std::string>();
  function["description"].Read(tool.description);
  tool.parameters = schema.ToText();
  function["strict"].Read(tool.strict);
}

void AddPastCall(ToolCall call, const JsonField& arguments, Chat& chat, FieldPaths& paths) {
  std::vector<ToolCall>& calls = chat.messages.back().tool_calls;
  paths.Add(absl::StrCat("chat.messages[", chat.messages.size() - 1, "].tool_calls[", calls.size(),
                         "].arguments"),
            arguments.path());
  call.arguments = arguments.is_text() ? arguments.Or(std::string()) : arguments.ToText();
  calls.push_back(std::move(call));
}

}  // namespace weft
