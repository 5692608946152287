// What becomes of the fields of a request that Weft does not read. One that would change the answer
// is refused, since a client could not tell that it had no effect. Any other is ignored.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "runtime/base/json.h"

namespace weft {

void RefuseIf(bool is_asked_for, const JsonField& field);

// Refuses `field` unless it is empty, with the name of the one to use.
void RefuseInFavorOf(const char* ours, const JsonField& field);

// Refuses a field that holds a word, such as a `type`, for not being one of `supported`.
void RefuseKind(const JsonField& field, const char* supported);

// Refuses other servers' settings, and misspellings of theirs or ours, with the name to use. Those
// that hold the value that changes nothing pass. Call it once all else in `settings` has been read.
void RefuseForeignSettings(const JsonField& settings);

// Refuses a member of `object` that was not read and is spelled nearly as one of `known`.
void RefuseNearMisses(const JsonField& object, std::span<const std::string_view> known);

// Logs each member of `object` that was not read, once in the life of the process. Thread-safe.
void LogIgnoredFields(const JsonField& object, const std::string& prefix = "");

// What a protocol calls the fields that each names differently.
struct ProtocolNames {
  std::string_view prompt = "text";
  std::string_view request_id;
  std::string_view top_logprobs = "top_logprobs";
  std::string_view chat = "messages";
};

// The runtime's errors name the fields of weft.v1. This gives them the names that the client used.
absl::Status WithProtocolNames(const absl::Status& status, const ProtocolNames& names);

}  // namespace weft
