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
  size_t rows = 1;  // The length of the first of several axes.
};

using Tensors = std::map<std::string, Tensor>;

absl::StatusOr<Tensors> ReadTensors(const inference::ModelInferRequest& request);

// In a batch of prompts, other tensors may have a row for each. This leaves them one row. The
// prompts share their settings, so rows that differ are refused.
absl::Status KeepOneRow(size_t batch, Tensors& tensors);

}  // namespace weft::kserve
