#include "tests/runtime/model/runner.h"

#include <numeric>

#include "kernels/check.h"
#include "runtime/base/status.h"
#include "tests/support/steps.h"

namespace weft {

absl::StatusOr<std::unique_ptr<Model>> LoadModel(const std::filesystem::path& folder,
                                                 Backend& backend, const WeightOptions& options,
                                                 int threads) {
  WEFT_ASSIGN_OR_RETURN(const ModelFiles files, ModelFiles::Open(folder));
  return Model::Load(files, backend, options, threads);
}

Runner::Runner(Backend& backend, Model& model, int context, bool int8_cache)
    : pages_(CeilDiv(context, kPageTokens)) {
  const ModelConfig& config = model.config();
  const BatchLimits limits{.tokens = context, .sequences = 1, .context = context};
  WEFT_CHECK(model.Reserve(limits).ok());
  std::iota(pages_.rbegin(), pages_.rend(), 0);
  const DType activations = backend.activation_dtype();
  cache_ = backend.CreateKvCache({.layers = config.layers,
                                  .pages = static_cast<int>(pages_.size()),
                                  .kv_heads = config.attention.kv_heads,
                                  .head_size = config.attention.head_size,
                                  .dtype = activations == DType::kF32 ? DType::kF16 : activations,
                                  .int8 = int8_cache});
  pipeline_ = backend.CreatePipeline({limits, config.attention, config.vocabulary},
                                     [this, &model](Step& step) { model.Forward(step, *cache_); });
}

Batch Runner::BatchOf(std::span<const int32_t> tokens, int first_position) const {
  const int length = first_position + static_cast<int>(tokens.size());
  Batch batch;
  AddSequence(batch, tokens, first_position, std::span(pages_).first(CeilDiv(length, kPageTokens)));
  return batch;
}

std::vector<SampleResult> Runner::Score(std::span<const int32_t> text, int top_logprobs,
                                        int decoded) {
  const int inputs = static_cast<int>(text.size()) - 1;
  std::vector<SampleResult> results;
  for (int first = 0, count = inputs - decoded; first < inputs; first += count, count = 1) {
    Batch batch = BatchOf(text.subspan(first, count), first);
    for (int row = 0; row < count; ++row) {
      batch.samples.push_back(
          {.row = row, .scored_token = text[first + row + 1], .top_logprobs = top_logprobs});
    }
    for (const SampleResult& result : RunBatch(*pipeline_, batch)) results.push_back(result);
  }
  return results;
}

std::vector<int32_t> Runner::Greedy(std::span<const int32_t> prompt, int count) {
  std::vector<int32_t> reply;
  Batch batch = BatchOf(prompt, 0);
  while (reply.size() < count) {
    batch.samples.push_back({.row = static_cast<int32_t>(batch.tokens.size()) - 1});
    const std::vector<SampleResult> results = RunBatch(*pipeline_, batch);
    if (results.empty()) break;
    reply.push_back(results[0].chosen.token);
    batch = BatchOf({&reply.back(), 1}, batch.positions.back() + 1);
  }
  return reply;
}

}  // namespace weft
