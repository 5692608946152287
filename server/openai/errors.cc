#include "server/openai/errors.h"

#include <optional>
#include <string>

#include "runtime/base/field_error.h"
#include "server/http/errors.h"
#include "server/json/field_names.h"

namespace weft::openai {
namespace {

HttpError ToHttp(const absl::Status& status) {
  const std::string message(status.message());
  switch (status.code()) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kFailedPrecondition:
      return {400, message};
    case absl::StatusCode::kUnauthenticated:
      return {401, message, "invalid_api_key"};
    case absl::StatusCode::kNotFound:
      return {404, message, "model_not_found"};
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
  const absl::Status renamed = WithProtocolNames(
      status, {.prompt = "prompt",
               .request_id = "x-request-id",
               .top_logprobs = endpoint == Endpoint::kChat ? "top_logprobs" : "logprobs"});
  HttpError error = ToHttp(renamed);
  if (const std::optional<FieldError> cause = FieldError::Of(renamed)) {
    error.param = cause->field;
    if (cause->reason == Reason::kContextLengthExceeded) error.code = "context_length_exceeded";
    if (cause->reason == Reason::kUnsupported) error.code = "unsupported_parameter";
  }
  return weft::ErrorReply(error);
}

}  // namespace weft::openai
