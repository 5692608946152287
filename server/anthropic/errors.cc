#include "server/anthropic/errors.h"

#include "server/http/errors.h"
#include "server/json/field_names.h"
#include "server/json/writer.h"

namespace weft::anthropic {
namespace {

const char* TypeOf(int status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 413:
      return "request_too_large";
    case 429:
      return "rate_limit_error";
    case 503:
      return "overloaded_error";
    default:
      return status < 500 ? "invalid_request_error" : "api_error";
  }
}

}  // namespace

HttpReply ErrorReply(const absl::Status& status) {
  HttpError error = ToHttpError(WithProtocolNames(status, {.request_id = "x-request-id"}));
  // Anthropic's errors have no code, so its clients look for these words.
  if (error.code == "context_length_exceeded") error.message.insert(0, "prompt is too long: ");
  HttpReply reply = weft::ErrorReply(error);
  Reword(reply);
  return reply;
}

void Reword(HttpReply& reply) {
  if (reply.problem.empty()) return;
  const Json details =
      Json::Object().Add("type", TypeOf(reply.status)).Add("message", reply.problem);
  reply.body = Json::Object().Add("type", "error").Add("error", details).text();
}

}  // namespace weft::anthropic
