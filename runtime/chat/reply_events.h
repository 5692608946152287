#pragma once

#include <string>
#include <vector>

#include "runtime/chat/chat.h"

namespace weft {

// A piece of a reply. Its text is valid UTF-8, and is never empty.
struct ReplyEvent {
  enum class Kind {
    kReasoning,
    kText,
    kCall,       // A call starts. The text is the tool's whole name.
    kArguments,  // More of the latest call's JSON object. No other kind interrupts a call.
  };

  bool operator==(const ReplyEvent&) const = default;

  Kind kind = Kind::kText;
  std::string text;
  int call = 0;         // Of kCall and kArguments. A choice counts its calls from 0.
  std::string call_id;  // Of kCall.
};

// What a model wrote, in order. A whole reply is the same however its pieces were cut.
class ReplyEvents {
 public:
  bool operator==(const ReplyEvents&) const = default;

  // Joins it to the last event if it goes on with that one, and drops it if it has no text.
  void Add(ReplyEvent event);
  void Add(const ReplyEvents& later);

  auto begin() const { return events_.begin(); }
  auto end() const { return events_.end(); }
  bool empty() const { return events_.empty(); }

  std::string reasoning() const { return Joined(ReplyEvent::Kind::kReasoning); }
  std::string text() const { return Joined(ReplyEvent::Kind::kText); }
  // The calls that start here, each with as much of its arguments as there is.
  std::vector<ToolCall> calls() const;

 private:
  std::string Joined(ReplyEvent::Kind kind) const;

  std::vector<ReplyEvent> events_;
};

}  // namespace weft
