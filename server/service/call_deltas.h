#pragma once

#include <string>
#include <vector>

#include "runtime/chat/reply_events.h"

namespace weft {

// What is new of one call, for the protocols that list calls apart from the text.
struct CallDelta {
  int index = 0;
  // Both are empty if the call started in an earlier chunk.
  std::string id;
  std::string name;
  std::string arguments;
};

inline std::vector<CallDelta> CallDeltas(const ReplyEvents& events) {
  std::vector<CallDelta> calls;
  for (const ReplyEvent& event : events) {
    if (event.kind == ReplyEvent::Kind::kCall) {
      calls.push_back({event.call, event.call_id, event.text});
    } else if (event.kind == ReplyEvent::Kind::kArguments) {
      if (calls.empty()) calls.push_back({event.call});
      calls.back().arguments += event.text;
    }
  }
  return calls;
}

}  // namespace weft
