// An item of a response's `output`: a message, reasoning or a call.
#pragma once

#include <string>

#include "runtime/chat/reply_events.h"
#include "server/json/writer.h"
#include "server/openai/custom_input.h"
#include "server/openai/responses_request.h"

namespace weft::openai {

struct ResponseItem {
  bool is_call() const { return kind == ReplyEvent::Kind::kCall; }
  // What the events that carry its text are named after.
  std::string text_type() const;

  Json Part() const;
  Json ToJson(const char* status) const;

  ReplyEvent::Kind kind = ReplyEvent::Kind::kText;  // Never kArguments.
  std::string id;
  std::string text;  // A call's arguments, or a custom tool's input.
  std::string call_id;
  ClientTool tool;
  CustomInputReader custom_input;
  Json logprobs = Json::List();
};

}  // namespace weft::openai
