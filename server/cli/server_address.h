#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/cli/command.h"
#include "server/grpc/client.h"

namespace weft {

// How the commands that are clients find their servers, and prove who they are.
class ServerAddress {
 public:
  std::vector<Flag> AppendFlags(std::vector<Flag> flags);

  const ClientOptions& options() const { return options_; }
  absl::StatusOr<Client> Connect() const;

 private:
  absl::Status AddAddresses(const std::string& list);

  ClientOptions options_;
};

}  // namespace weft
