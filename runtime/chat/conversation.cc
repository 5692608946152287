#include "runtime/chat/conversation.h"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "runtime/base/field_error.h"
#include "runtime/base/json.h"
#include "runtime/base/status.h"
#include "runtime/base/utf8.h"
#include "runtime/chat/jinja/printing.h"
#include "runtime/chat/template_variables.h"
#include "runtime/chat/tools.h"

namespace weft {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::Value;
using Messages = std::vector<ChatMessage>;
using ToolsPlace = TemplateHabits::ToolsPlace;

// Some templates spell a special token as '<|' + role + '|>'. These roles are trusted so that they
// still can, while a role such as "end" stays text.
constexpr std::array<std::string_view, 10> kKnownRoles = {
    "system", "developer",     "user",     "assistant", "model",
    "tool",   "tool_response", "function", "ipython",   "observation"};

Value Object(std::initializer_list<std::pair<std::string_view, Value>> members) {
  Dict dict;
  for (const auto& [key, value] : members) dict.Set(key, value);
  return Value::Mapping(std::move(dict));
}

absl::StatusOr<JsonField> ParseObject(const std::string& text, const std::string& field) {
  absl::StatusOr<JsonField> object = JsonField::Parse(text, field);
  if (object.ok()) return object;
  return InvalidField(field, std::string(object.status().message().substr(field.size() + 1)));
}

bool IsUtf8(std::initializer_list<std::string_view> texts) {
  return std::ranges::none_of(texts, [](auto text) { return FindInvalidUtf8(text).has_value(); });
}

// Also spells out the arguments of a call that has none.
absl::Status Validate(ChatMessage& message, const std::string& field) {
  if (!IsUtf8({message.role, message.content, message.name.value_or(""),
               message.reasoning.value_or(""), message.tool_call_id.value_or("")})) {
    return InvalidField(field, "is not valid UTF-8");
  }
  for (size_t index = 0; index < message.tool_calls.size(); ++index) {
    ToolCall& call = message.tool_calls[index];
    const std::string call_field = absl::StrCat(field, ".tool_calls[", index, "]");
    if (!IsUtf8({call.id, call.name})) return InvalidField(call_field, "is not valid UTF-8");
    if (call.arguments.empty()) call.arguments = "{}";
    WEFT_RETURN_IF_ERROR(ParseObject(call.arguments, call_field + ".arguments").status());
  }
  return absl::OkStatus();
}

void AppendParagraph(const std::string& paragraph, std::string& text) {
  absl::StrAppend(&text, text.empty() ? "" : "\n\n", paragraph);
}

Messages WithOneSystemMessage(Messages messages) {
  const auto others = std::ranges::stable_partition(
      messages, [](const ChatMessage& message) { return message.role == "system"; });
  if (others.begin() == messages.begin()) return messages;
  for (auto later = messages.begin() + 1; later != others.begin(); ++later) {
    AppendParagraph(later->content, messages[0].content);
  }
  messages.erase(messages.begin() + 1, others.begin());
  return messages;
}

// Gives each call a message of its own, followed by its result.
Messages WithOneCallEach(Messages messages) {
  Messages result;
  for (size_t at = 0; at < messages.size();) {
    ChatMessage message = std::move(messages[at++]);
    if (message.tool_calls.size() < 2) {
      result.push_back(std::move(message));
      continue;
    }
    std::multimap<std::string, ChatMessage*> answers;  // By the call's id.
    for (; at < messages.size() && messages[at].role == "tool"; ++at) {
      answers.emplace(messages[at].tool_call_id.value_or(""), &messages[at]);
    }
    for (ToolCall& call : std::exchange(message.tool_calls, {})) {
      const auto answer = answers.lower_bound(call.id);
      const bool is_answered = answer != answers.end() && answer->first == call.id;
      message.tool_calls = {std::move(call)};
      result.push_back(std::exchange(message, {.role = message.role}));
      if (is_answered) result.push_back(std::move(*answers.extract(answer).mapped()));
    }
    for (const auto& [id, answer] : answers) result.push_back(std::move(*answer));
  }
  return result;
}

// For a template that leaves it to its caller to write calls as the model did.
void AppendCalls(const std::vector<ToolCall>& calls, const CallSyntax& syntax, MarkedText& text) {
  const auto mark = [&](std::string_view marker) { text.Append(marker, Trust::kTrusted); };
  for (const ToolCall& call : calls) {
    if (&call == &calls.front() || syntax.next.empty()) {
      if (!text.bytes().empty()) mark("\n");
      mark(syntax.open[0]);
      std::string_view before_name = syntax.before_name[0];
      if (before_name.starts_with(' ')) before_name.remove_prefix(1);
      mark(before_name);
    } else {
      mark(syntax.next[0]);
    }
    text.Append(call.name, Trust::kUntrusted);
    mark(syntax.after_name[0]);
    text.Append(call.arguments, Trust::kUntrusted);
    mark(syntax.after_arguments[0]);
    if (&call == &calls.back() || syntax.next.empty()) mark(syntax.close[0]);
  }
}

// Makes the values that a template sees. Throws jinja::Error if one nests too deeply.
class Converter {
 public:
  explicit Converter(const TemplateHabits& habits) : habits_(habits) {}

  absl::Status Add(const Chat& chat, Messages messages, Dict& variables) {
    WEFT_ASSIGN_OR_RETURN(const List functions, Functions(chat.tools));
    const bool tools_in_message =
        !functions.empty() && habits_.tools_place == ToolsPlace::kSystemMessage;
    if (tools_in_message && messages[0].role != "system") {
      messages.insert(messages.begin(), {"system"});
    }
    List list;
    for (ChatMessage& message : messages) {
      WEFT_ASSIGN_OR_RETURN(Dict fields, Fields(std::move(message)));
      if (tools_in_message && list.empty()) {
        jinja::Budget budget;
        fields.Set("tools", jinja::ToJson(Value::Sequence(functions), {}, budget));
      }
      list.push_back(Value::Mapping(std::move(fields)));
    }
    variables.Set("messages", Value::Sequence(std::move(list)));
    if (functions.empty() || tools_in_message) return absl::OkStatus();

    List tools;
    for (const Value& function : functions) {
      tools.push_back(Object({{"type", Value::String("function")}, {"function", function}}));
    }
    variables.Set(habits_.tools_place == ToolsPlace::kXmlVariable ? "xml_tools" : "tools",
                  Value::Sequence(std::move(tools)));
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<Value> ReadObject(const std::string& text, const std::string& field) {
    WEFT_ASSIGN_OR_RETURN(const JsonField object, ParseObject(text, field));
    Dict members = ReadTemplateVariables(object, values_);
    if (object.status().ok()) return Value::Mapping(std::move(members));
    return InvalidField("chat", FieldError::Of(object.status())->problem);
  }

  absl::StatusOr<List> Functions(const std::vector<Tool>& tools) {
    List functions;
    for (const Tool& tool : tools) {
      const std::string field = absl::StrCat("chat.tools[", functions.size(), "]");
      const std::string description = tool.description.value_or("");
      if (!IsUtf8({description})) return InvalidField(field + ".description", "is not valid UTF-8");
      Dict function;
      function.Set("name", Value::String(tool.name));
      if (tool.description || habits_.needs_whole_tools) {
        function.Set("description", Value::String(description));
      }
      if (!tool.parameters.empty()) {
        WEFT_ASSIGN_OR_RETURN(Value schema, ReadObject(tool.parameters, field + ".parameters"));
        function.Set("parameters", std::move(schema));
      } else if (habits_.needs_whole_tools) {
        function.Set("parameters",
                     Object({{"type", Value::String("object")}, {"properties", Object({})}}));
      }
      if (tool.strict) function.Set("strict", Value::Bool(*tool.strict));
      functions.push_back(Value::Mapping(std::move(function)));
    }
    return functions;
  }

  Value Id(const std::string& id) const {
    const bool is_short =
        id.size() == kCallIdLength && std::ranges::all_of(id, absl::ascii_isalnum);
    return Value::String(habits_.needs_short_ids && !is_short ? MakeCallId(id, 0) : id);
  }

  absl::StatusOr<Value> Calls(const std::vector<ToolCall>& calls) {
    List list;
    for (const ToolCall& call : calls) {
      Value arguments = Value::String(call.arguments);
      if (!habits_.needs_arguments_as_text) {
        WEFT_ASSIGN_OR_RETURN(arguments, ReadObject(call.arguments, "chat"));
      }
      const Value function = Object({{"name", Value::String(call.name)}, {"arguments", arguments}});
      list.push_back(Object(
          {{"id", Id(call.id)}, {"type", Value::String("function")}, {"function", function}}));
    }
    return Value::Sequence(std::move(list));
  }

  absl::StatusOr<Dict> Fields(ChatMessage message) {
    const bool has_calls = !message.tool_calls.empty();
    // Such a template takes what is said before a call for reasoning, and refuses to have both.
    if (has_calls && message.reasoning && !message.content.empty() &&
        habits_.takes_reasoning_or_content) {
      AppendParagraph(std::exchange(message.content, {}), *message.reasoning);
    }
    MarkedText content(message.content, Trust::kUntrusted);
    if (!habits_.writes_calls && habits_.calls != nullptr) {
      AppendCalls(message.tool_calls, habits_.calls->syntaxes[0], content);
    }
    const bool is_null = has_calls && content.bytes().empty() && habits_.needs_null_content;
    const bool is_known = std::ranges::find(kKnownRoles, message.role) != kKnownRoles.end();

    Dict fields;
    fields.Set("role", Value::String(message.role, is_known ? Trust::kTrusted : Trust::kUntrusted));
    fields.Set("content", is_null ? Value::None() : Value::String(std::move(content)));
    if (message.name) fields.Set("name", Value::String(*message.name));
    if (message.reasoning) AddReasoning(Value::String(*message.reasoning), fields);
    if (has_calls && habits_.writes_calls) {
      WEFT_ASSIGN_OR_RETURN(Value calls, Calls(message.tool_calls));
      fields.Set("tool_calls", std::move(calls));
    }
    if (message.tool_call_id) fields.Set("tool_call_id", Id(*message.tool_call_id));
    return fields;
  }

  void AddReasoning(const Value& reasoning, Dict& fields) const {
    // transformers gives it both names too.
    fields.Set("reasoning_content", reasoning);
    fields.Set("thinking", reasoning);
    if (!habits_.needs_reasoning_as_part || reasoning.text().empty()) return;
    const auto part = [](std::string_view type, const Value& text) {
      return Object({{"type", Value::String(type)}, {type, text}});
    };
    const Value& content = *fields.Find("content");
    fields.Set("content", Value::Sequence({part("thinking", reasoning), part("text", content)}));
  }

  const TemplateHabits& habits_;
  size_t values_ = 0;
};

}  // namespace

absl::Status AddConversation(const Chat& chat, const TemplateHabits& habits, Dict& variables) {
  if (chat.messages.empty()) {
    return InvalidField("chat.messages", "is empty; it must have at least 1 message");
  }
  if (!chat.tools.empty() && chat.variables.Find("tools") != nullptr) {
    return InvalidField("chat.template_variables", "cannot set tools when the chat has its own");
  }
  Messages messages = chat.messages;
  for (size_t index = 0; index < messages.size(); ++index) {
    WEFT_RETURN_IF_ERROR(Validate(messages[index], absl::StrCat("chat.messages[", index, "]")));
  }
  if (chat.continue_final_message) messages.back().content += kEndMark;
  if (habits.takes_one_system_message) messages = WithOneSystemMessage(std::move(messages));
  if (habits.takes_one_call) messages = WithOneCallEach(std::move(messages));
  try {
    return Converter(habits).Add(chat, std::move(messages), variables);
  } catch (const jinja::Error& error) {
    return InvalidField("chat", absl::StrCat("is too much for a template: ", error.what()));
  }
}

}  // namespace weft
