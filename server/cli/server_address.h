#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_split.h"
#include "server/cli/command.h"
#include "server/grpc/client.h"

namespace weft {

// How the commands that are clients find their servers, and prove who they are.
class ServerAddress {
 public:
  std::vector<Flag> AppendFlags(std::vector<Flag> flags) {
    flags.insert(
        flags.end(),
        {{"--address", "HOST:PORT",
          "The server [127.0.0.1:50051]; with several, a broken stream resumes",
          [this](const std::string& list) { return AddAddresses(list); }, Occurs::kAnyNumber},
         {"--wait", "SECONDS", "Wait this long for a server to be ready [0]",
          Number(options_.wait_seconds, 0, 86400)},
         {"--tls", "", "Use TLS (implied by the next three)", Store(options_.tls, ParseSwitch)},
         {"--ca-cert", "FILE", "The authorities to trust [the system's]",
          Store(options_.ca_cert, ParsePath)},
         {"--client-cert", "FILE", "A certificate chain, for mutual TLS",
          Store(options_.client_cert, ParsePath)},
         {"--client-key", "FILE", "That certificate's private key",
          Store(options_.client_key, ParsePath)},
         {"--api-key", "KEY", "The key to send; WEFT_API_KEY keeps it out of `ps`",
          [this](const std::string& key) {
            options_.api_key = key;  // Checked later, by an error that does not quote it.
            return absl::OkStatus();
          }}});
    return flags;
  }

  const ClientOptions& options() const { return options_; }

  absl::StatusOr<Client> Connect() const {
    ClientOptions options = options_;
    if (options.addresses.empty()) options.addresses = {"127.0.0.1:50051"};
    return Client::Connect(options);
  }

 private:
  absl::Status AddAddresses(const std::string& list) {
    for (const auto address : absl::StrSplit(list, ',')) {
      if (address.empty()) return absl::InvalidArgumentError("HOST:PORT, or several with commas");
      options_.addresses.emplace_back(address);
    }
    return absl::OkStatus();
  }

  ClientOptions options_;
};

}  // namespace weft
