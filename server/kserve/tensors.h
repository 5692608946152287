// The input tensors of a request, raw or typed, as plain values.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "inference/kserve.pb.h"
#include "server/json/writer.h"

namespace weft::kserve {

// The elements of one tensor. Those of BYTES are in `texts`, and any others in `numbers`: as JSON,
// since that is how they reach the code that checks settings.
struct Tensor {
  std::vector<std::string> texts;
  std::vector<Json> numbers;
};

using Tensors = std::map<std::string, Tensor>;

absl::StatusOr<Tensors> ReadTensors(const inference::ModelInferRequest& request);

// A name that a client sent, made fit for an error message.
std::string Quoted(const std::string& name);

}  // namespace weft::kserve
