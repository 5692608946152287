#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/hub/hub.h"

namespace weft::hub {

struct HttpRequest {
  std::string url;
  int max_attempts = 1;
  // If set, a broken transfer goes on where it stopped, and the first starts at `offset`.
  bool resumable = false;
  int64_t offset = 0;
  // Takes the body of a successful reply. `position` goes back to 0 if the body starts over.
  std::function<absl::Status(int64_t position, std::string_view bytes)> on_body;
};

struct HttpReply {
  bool ok() const { return status == 200 || status == 206; }

  int status = 0;
  std::string error_code;  // X-Error-Code
  std::string link;
  std::chrono::seconds retry_after{0};  // How long the server asks us to wait.
};

// Sends GET requests, one at a time, over connections that it keeps. It follows redirects, but
// the token goes only to the scheme, host and port of the request's own URL.
class HttpClient {
 public:
  explicit HttpClient(const HubOptions& options);

  // Retries what may pass: broken connections, 408, 429 and 5xx. In the end those are UNAVAILABLE.
  absl::StatusOr<HttpReply> Get(const HttpRequest& request);

 private:
  struct Transfer;

  absl::Status Configure(Transfer& transfer) const;
  absl::StatusOr<HttpReply> Run(Transfer& transfer);

  const HubOptions& options_;
  std::shared_ptr<void> connections_;  // A libcurl multi handle.
};

// Percent-encodes one segment of a path.
std::string EscapeSegment(std::string_view segment);

}  // namespace weft::hub
