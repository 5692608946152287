#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/http/call.h"

namespace weft {

// These read a flag's list, with commas, into the form that browsers send. "*" stands for any.
// An error says what was expected.
absl::StatusOr<std::vector<std::string>> ParseOrigins(const std::string& list);
absl::StatusOr<std::vector<std::string>> ParseHostNames(const std::string& list);

// Keeps web pages from using the server through their visitors' browsers. A page can do that in two
// ways. It can post to the server's address, and the browser then names the page in Origin. Or its
// owner can point the page's own name at that address, and the browser then sends the name as Host.
struct BrowserGuard {
  std::vector<std::string> origins;
  // Besides localhost and IP addresses, which no page's owner can point anywhere.
  std::vector<std::string> hosts;
  bool checks_host = false;

  // A refusal, or the answer to a CORS preflight. Unset if the request may go on to the routes.
  std::optional<HttpReply> Intercept(const HttpRequest& request) const;

  // What lets an allowed page read the reply to this request.
  HttpHeaders ReplyHeaders(const HttpRequest& request) const;
};

}  // namespace weft
