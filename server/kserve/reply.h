#pragma once

#include <span>
#include <string>
#include <vector>

#include "inference/kserve.pb.h"
#include "runtime/generator/request.h"
#include "server/kserve/request.h"
#include "server/kserve/signature.h"

namespace weft::kserve {

// Turns the chunks of one request into output tensors.
class ReplyFormatter {
 public:
  ReplyFormatter(ReplyOptions options, std::span<const TokenIds> prompts);

  // The tensors have a row for every choice, whether it has news or not.
  void AddOutputs(const Chunk& chunk, inference::ModelInferResponse& response);
  // They have one row, for this choice.
  void AddOutputs(const ChoiceDelta& delta, inference::ModelInferResponse& response);

 private:
  struct Progress {
    FinishReason finish_reason = FinishReason::kNotFinished;
    double logprob = 0;
  };

  void AddRows(std::span<const ChoiceDelta> rows, inference::ModelInferResponse& response);
  void AddOutput(const TensorSpec& spec, std::span<const ChoiceDelta> rows,
                 inference::ModelInferResponse& response) const;
  // One row of an output's raw contents. `width` is the most tokens that any row has.
  void Append(const std::string& output, const ChoiceDelta& delta, size_t width,
              std::string& raw) const;

  ReplyOptions options_;
  std::vector<size_t> prompt_tokens_;
  std::vector<Progress> progress_;  // For each choice.
};

}  // namespace weft::kserve
