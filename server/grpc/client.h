#pragma once

#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/v1/inference.pb.h"

namespace weft {

struct ClientOptions {
  std::vector<std::string> addresses;  // At least one.
  double wait_seconds = 0;
  bool tls = false;
  // Paths. Each implies `tls`.
  std::string ca_cert;
  std::string client_cert;
  std::string client_key;
  std::string api_key;

  bool uses_tls() const { return tls || !ca_cert.empty() || !client_cert.empty(); }
};

// A blocking client of weft.v1.InferenceService. It keeps to one server until that fails, and then
// moves to the next. Thread-safe.
class Client {
 public:
  using OnDelta = std::function<void(const v1::Choice&)>;

  // Waits up to `wait_seconds` for any of the servers to be ready.
  static absl::StatusOr<Client> Connect(const ClientOptions& options);

  const v1::GetModelResponse& model() const { return model_; }

  // For one choice. With several servers a broken stream goes on at another, and `on_delta` sees no
  // break. It fails once all have failed with no token between, and `wait_seconds` have passed.
  // A stop ends it with CANCELLED.
  absl::StatusOr<v1::Usage> Stream(const v1::GenerateRequest& request, const OnDelta& on_delta,
                                   const std::stop_token& stop = {}) const;

 private:
  class Servers;

  std::shared_ptr<Servers> servers_;
  v1::GetModelResponse model_;
};

}  // namespace weft
