#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/chat/jinja/value.h"

namespace weft {

struct ChatMessage {
  std::string role;
  std::string content;
  std::optional<std::string> name;
  std::optional<std::string> reasoning;  // Templates know it as `reasoning_content`.
};

struct Chat {
  std::vector<ChatMessage> messages;
  // Further variables for the template, such as `enable_thinking` or `tools`.
  jinja::Dict variables;
  // Such as "none" or "high". Empty leaves it to the template.
  std::string reasoning_effort;
  // Go on writing the last message, instead of starting the assistant's turn.
  bool continue_final_message = false;
};

}  // namespace weft
