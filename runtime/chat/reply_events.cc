#include "runtime/chat/reply_events.h"

#include <utility>

namespace weft {

using Kind = ReplyEvent::Kind;

void ReplyEvents::Add(ReplyEvent event) {
  if (event.text.empty()) return;
  if (event.kind != Kind::kCall && !events_.empty() && events_.back().kind == event.kind) {
    events_.back().text += event.text;
  } else {
    events_.push_back(std::move(event));
  }
}

void ReplyEvents::Add(const ReplyEvents& later) {
  for (const ReplyEvent& event : later) Add(event);
}

std::vector<ToolCall> ReplyEvents::calls() const {
  std::vector<ToolCall> calls;
  for (const ReplyEvent& event : events_) {
    if (event.kind == Kind::kCall) calls.push_back({.id = event.call_id, .name = event.text});
    if (event.kind == Kind::kArguments && !calls.empty()) calls.back().arguments += event.text;
  }
  return calls;
}

std::string ReplyEvents::Joined(Kind kind) const {
  std::string text;
  for (const ReplyEvent& event : events_) {
    if (event.kind == kind) text += event.text;
  }
  return text;
}

}  // namespace weft
