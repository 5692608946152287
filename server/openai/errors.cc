#include "server/openai/errors.h"

#include "server/http/errors.h"
#include "server/json/field_names.h"

namespace weft::openai {

HttpReply ErrorReply(const absl::Status& status, Endpoint endpoint) {
  ProtocolNames names = {.request_id = "x-request-id"};
  if (endpoint == Endpoint::kResponses) {
    names.chat = "input";
  } else {
    names.prompt = "prompt";
  }
  if (endpoint == Endpoint::kCompletions) names.top_logprobs = "logprobs";
  return weft::ErrorReply(ToHttpError(WithProtocolNames(status, names)));
}

}  // namespace weft::openai
