#include "server/cli/server_address.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "server/net/url.h"

namespace weft {

std::vector<Flag> ServerAddress::AppendFlags(std::vector<Flag> flags) {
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

absl::StatusOr<Client> ServerAddress::Connect() const {
  ClientOptions options = options_;
  if (options.addresses.empty()) options.addresses = {"127.0.0.1:50051"};
  return Client::Connect(options);
}

// Any other form, such as dns:///HOST:PORT, is gRPC's own.
absl::Status ServerAddress::AddAddresses(const std::string& list) {
  for (const absl::string_view item : absl::StrSplit(list, ',')) {
    if (item.empty()) return absl::InvalidArgumentError("HOST:PORT, or several with commas");
    std::string& address = options_.addresses.emplace_back(item);
    if (std::ranges::all_of(address, absl::ascii_isdigit)) address.insert(0, "127.0.0.1:");
    if (!address.starts_with("unix") && absl::EndsWith(absl::StripSuffix(address, "/"), "/v1") &&
        !absl::StrContains(address, "://")) {
      address.resize(address.rfind("/v1"));
    }
    Url url = Url::Parse(address).value_or(Url());
    const bool is_secure = url.scheme == "https" || url.scheme == "grpcs";
    if (!is_secure && url.scheme != "http" && url.scheme != "grpc") continue;
    options_.tls |= is_secure;
    url.port = url.port.value_or(is_secure ? 443 : 80);
    address = url.host_and_port();
  }
  return absl::OkStatus();
}

}  // namespace weft
