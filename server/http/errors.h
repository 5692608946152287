// Errors in OpenAI's form, which every HTTP port uses.
#pragma once

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "server/http/call.h"

namespace weft {

struct HttpError {
  int status = 500;
  std::string message;
  std::optional<std::string> code;   // For programs: "model_not_found".
  std::optional<std::string> param;  // The field at fault.
};

HttpError ToHttpError(const absl::Status& status);

HttpReply ErrorReply(const HttpError& error);

HttpReply NotFound(const HttpRequest& request);

// Unset if the request has this method. HEAD counts as GET.
std::optional<HttpReply> RefuseOtherMethods(const HttpRequest& request, const std::string& method);

}  // namespace weft
