#include "server/openai/response_item.h"

namespace weft::openai {

std::string ResponseItem::text_type() const {
  if (is_call()) return tool.is_custom ? "custom_tool_call_input" : "function_call_arguments";
  return kind == ReplyEvent::Kind::kText ? "output_text" : "reasoning_text";
}

Json ResponseItem::Part() const {
  Json part = Json::Object().Add("type", text_type()).Add("text", text);
  if (kind == ReplyEvent::Kind::kText)
    part.Add("annotations", Json::List()).Add("logprobs", logprobs);
  return part;
}

Json ResponseItem::ToJson(const char* status) const {
  Json item = Json::Object().Add("id", id).Add("status", status);
  if (is_call()) {
    item.Add("type", tool.is_custom ? "custom_tool_call" : "function_call");
    item.Add("call_id", call_id).Add("name", tool.name);
    if (!tool.space.empty()) item.Add("namespace", tool.space);
    return item.Add(tool.is_custom ? "input" : "arguments", text);
  }
  item.Add("content", text.empty() ? Json::List() : Json::List().Add(Part()));
  return kind == ReplyEvent::Kind::kText
             ? item.Add("type", "message").Add("role", "assistant")
             : item.Add("type", "reasoning").Add("summary", Json::List());
}

}  // namespace weft::openai
