#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/chat/jinja/value.h"

namespace weft {

// A function that the model may call.
struct Tool {
  std::string name;
  std::optional<std::string> description;
  std::string parameters;  // A JSON schema, as text. Empty if the function takes nothing.
  // If true, a schema that cannot be enforced in full is refused.
  std::optional<bool> strict;
};

struct ToolChoice {
  enum class Mode { kAuto, kNone, kRequired };

  Mode mode = Mode::kAuto;
  // The tools that may be called, or empty for all. The prompt shows all of them either way.
  std::vector<std::string> names;
};

struct ToolCall {
  bool operator==(const ToolCall&) const = default;

  std::string id;
  std::string name;
  std::string arguments;  // A JSON object, as text.
};

struct ChatMessage {
  std::string role;
  std::string content;  // Empty where a protocol has null.
  std::optional<std::string> name;
  std::optional<std::string> reasoning;
  std::vector<ToolCall> tool_calls;         // Of the role "assistant".
  std::optional<std::string> tool_call_id;  // Of the role "tool": the call that it answers.
};

struct Chat {
  std::vector<ChatMessage> messages;
  // Further variables for the template, such as `enable_thinking`.
  jinja::Dict variables;
  // Such as "none" or "high". Empty leaves it to the template.
  std::string reasoning_effort;
  // Go on writing the last message, instead of starting the assistant's turn.
  bool continue_final_message = false;
  std::vector<Tool> tools;
  ToolChoice tool_choice;
  bool parallel_tool_calls = true;  // If false, a reply holds at most one call.
};

}  // namespace weft
