#include "server/openai/errors.h"

#include <optional>
#include <string>
#include <string_view>

#include "server/http/errors.h"
#include "server/json/settings.h"

namespace weft::openai {
namespace {

// A message about one field starts with its path and a verb.
std::optional<std::string> FieldIn(const std::string& message) {
  const size_t end = message.find(' ');
  if (end == std::string::npos) return std::nullopt;
  for (const std::string_view verb : {" is ", " has ", " makes "}) {
    if (message.compare(end, verb.size(), verb) == 0) return message.substr(0, end);
  }
  return std::nullopt;
}

HttpError ToHttp(const absl::Status& status, Endpoint endpoint) {
  std::string message = WithFlatNames(status, "prompt");
  if (endpoint == Endpoint::kCompletions && message.starts_with("top_logprobs ")) {
    message.erase(0, std::string_view("top_").size());
  }
  switch (status.code()) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kFailedPrecondition: {
      HttpError error = {.status = 400, .message = message, .param = FieldIn(message)};
      const bool is_too_long = message.find(" makes a prompt of ") != std::string::npos;
      if (is_too_long) error.code = "context_length_exceeded";
      return error;
    }
    case absl::StatusCode::kUnauthenticated:
      return {401, message, "invalid_api_key"};
    case absl::StatusCode::kNotFound:
      return {404, message, "model_not_found", "model"};
    case absl::StatusCode::kResourceExhausted:
      return {429, message};
    case absl::StatusCode::kCancelled:
      return {499, message};
    case absl::StatusCode::kUnavailable:
      return {503, message};
    default:
      return {500, message};
  }
}

}  // namespace

HttpReply ErrorReply(const absl::Status& status, Endpoint endpoint) {
  return weft::ErrorReply(ToHttp(status, endpoint));
}

}  // namespace weft::openai
