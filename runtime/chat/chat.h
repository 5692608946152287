#pragma once

#include <string>
#include <vector>

namespace weft {

struct ChatMessage {
  std::string role;
  std::string content;
};

struct Chat {
  std::vector<ChatMessage> messages;
  // A JSON object of further variables for the template, such as {"enable_thinking": false}. May be
  // empty.
  std::string template_variables;
  // Go on writing the last message, instead of starting the assistant's turn.
  bool continue_final_message = false;
};

}  // namespace weft
