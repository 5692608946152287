#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/cli/loading.h"
#include "server/grpc/grpc_server.h"
#include "server/http/http_server.h"
#include "server/log/log.h"
#include "server/security/security.h"

namespace weft {

struct ServeOptions {
  LoadingOptions loading;
  std::string host = "127.0.0.1";
  int grpc_port = 50051;
  int http_port = 8000;
  std::optional<int> admin_port;
  SecurityOptions security;
  ConnectionOptions connections;
  HttpLimits http;
  std::vector<std::string> allowed_origins;
  std::vector<std::string> allowed_hosts;
  bool has_page = true;
  std::string traces_endpoint;
  double slow_reader_seconds = 60;
  double drain_seconds = 60;
  std::string metrics_prefix = "weft_";
  LogLevel log_level = LogLevel::kInfo;
  LogFormat log_format = LogFormat::kText;
};

// Listens, loads the model, and serves until SIGTERM or SIGINT. Call it before any thread but the
// log's starts.
absl::Status Serve(const ServeOptions& options);

}  // namespace weft
