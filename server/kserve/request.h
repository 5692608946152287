// A ModelInferRequest, with the tensors of Triton's vLLM or TensorRT-LLM back end.
#pragma once

#include <chrono>
#include <optional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "inference/kserve.pb.h"
#include "runtime/generator/request.h"

namespace weft::kserve {

// What the client asked of the reply's form.
struct ReplyOptions {
  bool stream = false;
  std::string echo;  // Goes before each choice's text.
  std::set<std::string> outputs;
  int choices = 1;
  bool logprobs = false;  // Those that were asked for, and not just needed for their sum.
};

struct Request {
  GenerateRequest generate;
  ReplyOptions reply;
  std::optional<std::chrono::microseconds> timeout;
  bool is_stop = false;  // It only cancels the requests that have its id.
};

absl::StatusOr<Request> ParseRequest(const inference::ModelInferRequest& message);

}  // namespace weft::kserve
