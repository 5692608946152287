#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "weft/v1/inference.pb.h"

namespace weft {

// A blocking client of weft.v1.InferenceService. Thread-safe.
class Client {
 public:
  // Waits up to `patience` for the server to listen and to be ready, then gives UNAVAILABLE.
  static absl::StatusOr<Client> Connect(const std::string& address,
                                        std::chrono::duration<double> patience);

  const v1::GetModelResponse& model() const { return model_; }

  absl::StatusOr<v1::Usage> Stream(const v1::GenerateRequest& request,
                                   const std::function<void(const v1::Choice&)>& on_delta) const;

 private:
  struct Connection;

  std::shared_ptr<Connection> connection_;
  v1::GetModelResponse model_;
};

}  // namespace weft
