#include "server/http/errors.h"

#include "runtime/base/field_error.h"
#include "server/json/writer.h"
#include "server/service/retry_hint.h"

namespace weft {
namespace {

const char* TypeOf(int status) {
  if (status == 401) return "authentication_error";
  if (status == 403) return "permission_error";
  if (status == 429) return "rate_limit_error";
  return status < 500 ? "invalid_request_error" : "server_error";
}

HttpError ErrorOfCode(absl::StatusCode code, const std::string& message) {
  switch (code) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kAlreadyExists:
    case absl::StatusCode::kFailedPrecondition:
      return {400, message};
    case absl::StatusCode::kUnauthenticated:
      return {401, message, "invalid_api_key"};
    case absl::StatusCode::kPermissionDenied:
      return {403, message};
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

HttpError ToHttpError(const absl::Status& status) {
  HttpError error = ErrorOfCode(status.code(), std::string(status.message()));
  if (const std::optional<FieldError> cause = FieldError::Of(status)) {
    error.param = cause->field;
    if (cause->reason == Reason::kContextLengthExceeded) error.code = "context_length_exceeded";
    if (cause->reason == Reason::kUnsupported) error.code = "unsupported_parameter";
  }
  return error;
}

HttpReply ErrorReply(const HttpError& error) {
  const Json details = Json::Object()
                           .Add("message", error.message)
                           .Add("type", TypeOf(error.status))
                           .Add("param", error.param)
                           .Add("code", error.status == 429 ? "rate_limit_exceeded" : error.code);
  HttpReply reply = {.status = error.status,
                     .body = Json::Object().Add("error", details).text(),
                     .problem = error.message};
  if (error.status == 401) reply.headers = {{"WWW-Authenticate", "Bearer"}};
  if (error.status == 429) {
    // OpenAI's clients prefer the second.
    reply.headers = {{"Retry-After", "1"}, {"retry-after-ms", std::to_string(RetryHint().count())}};
  }
  return reply;
}

HttpReply NotFound(const HttpRequest& request) {
  return ErrorReply({404, "there is nothing at " + request.path, "unknown_url"});
}

std::optional<HttpReply> RefuseOtherMethods(const HttpRequest& request, const std::string& method) {
  const bool is_get = method == "GET";
  if (request.method == method || (is_get && request.method == "HEAD")) return std::nullopt;
  HttpReply reply = ErrorReply({405, request.path + " takes only " + method});
  reply.headers = {{"Allow", is_get ? "GET, HEAD" : method}};
  return reply;
}

}  // namespace weft
