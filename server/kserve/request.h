// A ModelInferRequest, with the tensors of Triton's vLLM or TensorRT-LLM back end.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "inference/kserve.pb.h"
#include "server/service/exchange.h"

namespace weft::kserve {

// What the client asked of the reply's form.
struct ReplyOptions {
  std::vector<std::string> echoes;  // For each prompt, what goes before the text of its choices.
  std::set<std::string> outputs;
  int n = 1;
  bool names_choices = false;  // It wants one of kIndexOutputs.
  bool logprobs = false;       // Those that were asked for, and not just needed for their sum.
};

struct Request {
  Order order;
  ReplyOptions reply;
  bool is_stop = false;  // It only cancels the requests that have its id.
};

// A batch of prompts is refused if it asks for more than `max_choices` in all.
absl::StatusOr<Request> ParseRequest(const inference::ModelInferRequest& message, int max_choices);

}  // namespace weft::kserve
