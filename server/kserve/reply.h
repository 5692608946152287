#pragma once

#include <string>
#include <utility>
#include <vector>

#include "inference/kserve.pb.h"
#include "runtime/generator/request.h"
#include "server/kserve/request.h"

namespace weft::kserve {

// Turns the chunks of one request into output tensors, with an element for each choice.
class ReplyFormatter {
 public:
  explicit ReplyFormatter(ReplyOptions options) : options_(std::move(options)) {}

  void AddOutputs(const Chunk& chunk, int prompt_tokens, inference::ModelInferResponse& response);

 private:
  struct Progress {
    FinishReason finish_reason = FinishReason::kNotFinished;
    double logprob = 0;
  };

  // One choice's part of an output's raw contents. `width` is the most tokens that any choice has.
  void Append(const std::string& output, const ChoiceDelta& delta, size_t width,
              std::string& raw) const;

  ReplyOptions options_;
  std::vector<Progress> progress_;
};

}  // namespace weft::kserve
