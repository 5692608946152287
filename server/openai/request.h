// The body of a request to /v1/completions or /v1/chat/completions.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/service/order.h"

namespace weft::openai {

enum class Endpoint { kCompletions, kChat, kResponses };

// What the client asked of the reply's form.
struct ReplyOptions {
  bool stream = false;
  bool include_usage = false;
  bool continuous_usage = false;
  bool echo = false;
  bool return_token_ids = false;
  bool names_tool = false;  // Its `tool_choice` is one function.
  int n = 1;
  bool logprobs = false;
  int top_logprobs = 0;
  std::optional<int> prompt_logprobs;     // How many alternatives each prompt token comes with.
  std::vector<std::string> prompt_texts;  // For the echo. Empty for a prompt that came as tokens.
};

struct Request {
  Order order;
  ReplyOptions reply;
};

// A list of prompts is refused if it asks for more than `max_choices` in all.
absl::StatusOr<Request> ParseRequest(Endpoint endpoint, std::string_view body, int max_choices);

}  // namespace weft::openai
