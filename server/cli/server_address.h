#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/cli/command.h"
#include "server/grpc/client.h"

namespace weft {

// How the commands that are clients find their server.
class ServerAddress {
 public:
  std::vector<Flag> AppendFlags(std::vector<Flag> flags) {
    flags.push_back({"--address", "HOST:PORT", "The server's gRPC address [127.0.0.1:50051]",
                     Store(address_, ParseText)});
    flags.push_back({"--wait", "SECONDS", "Wait this long for the server to be ready [0]",
                     Number(wait_seconds_, 0, 86400)});
    return flags;
  }

  absl::StatusOr<Client> Connect() const {
    return Client::Connect(address_, std::chrono::duration<double>(wait_seconds_));
  }

 private:
  std::string address_ = "127.0.0.1:50051";
  double wait_seconds_ = 0;
};

}  // namespace weft
