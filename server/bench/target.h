// A server that `weft bench` measures.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/generator/request.h"

namespace weft {
class Client;
struct ClientOptions;
}  // namespace weft

namespace weft::bench {

// A greedy request that runs to its full length.
struct Job {
  Input prompt;
  int output_tokens = 0;
  std::string cache_salt;
  std::stop_token stop;  // It ends the request with an error.
};

// What a server does not tell is empty or unset.
struct TargetInfo {
  std::string model;
  std::string weights;
  std::string device;
  std::optional<int> context_limit;
  std::optional<int> vocabulary;
};

// Thread-safe.
class Target {
 public:
  virtual ~Target() = default;

  virtual TargetInfo info() const = 0;

  // Waits for the whole reply, and calls `on_tokens` as each chunk of tokens arrives. A refusal for
  // load is RESOURCE_EXHAUSTED.
  virtual absl::StatusOr<Usage> Run(const Job& job, const std::function<void()>& on_tokens) = 0;
};

std::unique_ptr<Target> GrpcTarget(const Client& client);

struct OpenAiOptions {
  std::string url;
  std::string model;  // Empty for the first that the server lists.
  bool standard_fields = false;
};

// `client` gives the key, the certificates and how long to wait.
absl::StatusOr<std::unique_ptr<Target>> OpenAiTarget(const OpenAiOptions& options,
                                                     const ClientOptions& client);

}  // namespace weft::bench
