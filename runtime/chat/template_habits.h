#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/chat/chat.h"
#include "runtime/chat/reply_syntax.h"

namespace weft {

// What a chat template expects of a conversation, and how its model writes replies.
struct TemplateHabits {
  enum class ToolsPlace { kVariable, kXmlVariable, kSystemMessage };

  // Gives the prompt for a chat, if the template had these habits. Gives nothing if that fails.
  using Renderer = std::function<std::optional<std::string>(const Chat&, const TemplateHabits&)>;

  // Learns them from what the template makes of a few invented conversations.
  static TemplateHabits Discover(std::string_view source, const Renderer& render);

  const ReasoningSyntax* reasoning = nullptr;
  const CallFormat* calls = nullptr;  // Null if it has none, or one that is not known.

  ToolsPlace tools_place = ToolsPlace::kVariable;
  bool writes_calls = false;  // If not, past calls go into their message's content.
  bool needs_arguments_as_text = false;
  bool needs_null_content = false;  // In a message that has calls and says nothing.
  bool needs_short_ids = false;
  bool needs_whole_tools = false;           // Each with a description and parameters.
  bool needs_reasoning_as_part = false;     // Of the content.
  bool takes_reasoning_or_content = false;  // Not both, in a message that has calls.
  bool takes_one_call = false;              // In each message.
  bool takes_one_system_message = false;
};

}  // namespace weft
