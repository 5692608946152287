// Runs one sequence at a time through a model, with no engine.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/model/model.h"

namespace weft {

absl::StatusOr<std::unique_ptr<Model>> LoadModel(const std::filesystem::path& folder,
                                                 Backend& backend,
                                                 const WeightOptions& options = {},
                                                 int threads = 2);

// Each call starts a new sequence, of at most `context` tokens. Results are missing if the back end
// failed.
class Runner {
 public:
  Runner(Backend& backend, Model& model, int context, bool int8_cache = false);

  // A result for each token of `text` after the first. The last `decoded` each take their own step.
  std::vector<SampleResult> Score(std::span<const int32_t> text, int top_logprobs, int decoded);

  std::vector<int32_t> Greedy(std::span<const int32_t> prompt, int count);

 private:
  Batch BatchOf(std::span<const int32_t> tokens, int first_position) const;

  std::unique_ptr<KvCache> cache_;
  std::unique_ptr<Pipeline> pipeline_;
  std::vector<int32_t> pages_;
};

}  // namespace weft
