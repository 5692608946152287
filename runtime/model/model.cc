#include "runtime/model/model.h"

#include <algorithm>
#include <cmath>
#include <new>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/check.h"
#include "runtime/base/status.h"
#include "runtime/model/decoder_weights.h"
#include "runtime/model/rotary.h"
#include "runtime/model/weight_plan.h"

namespace weft {
namespace {

// A row of logits can take a megabyte. These many rows are enough to hide the reading of the head
// behind its arithmetic.
constexpr int HeadRows(DeviceKind device) { return device == DeviceKind::kCuda ? 256 : 32; }

void Project(Step& step, const Projection& projection, Tensor in, Tensor out) {
  for (const Projection::Part& part : projection.parts) {
    step.Linear(*part.layer, in, out.Columns(part.first_column, part.columns), part.combine);
  }
}

class Decoder final : public Model {
 public:
  Decoder(ModelConfig config, std::string description, DecoderWeights weights, Backend& backend,
          int threads)
      : config_(std::move(config)),
        description_(std::move(description)),
        weights_(std::move(weights)),
        backend_(backend),
        threads_(threads) {}

  const ModelConfig& config() const override { return config_; }
  size_t weight_bytes() const override { return weights_.bytes; }
  const std::string& description() const override { return description_; }
  uint64_t digest() const override { return weights_.digest; }

  absl::Status Reserve(const BatchLimits& limits) override {
    workspace_ = {};
    try {
      WEFT_ASSIGN_OR_RETURN(const RotaryTable table,
                            TabulateRotary(config_.rotary, limits.context, threads_));
      workspace_.rotary = backend_.Load(table);
    } catch (const std::bad_alloc&) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "no memory for a context of ", limits.context, " tokens; lower --max-context"));
    }
    const auto [query_heads, kv_heads, head_size] = config_.attention;
    const DType dtype = backend_.activation_dtype();
    const int rows = limits.tokens;
    workspace_.residual = backend_.Allocate(DType::kF32, rows, config_.hidden_size);
    workspace_.normed = backend_.Allocate(dtype, rows, config_.hidden_size);
    workspace_.qkv = backend_.Allocate(dtype, rows, (query_heads + 2 * kv_heads) * head_size);
    workspace_.attended = backend_.Allocate(dtype, rows, query_heads * head_size);
    workspace_.mlp = backend_.Allocate(dtype, rows, config_.mlp_size);
    workspace_.logits = backend_.Allocate(DType::kF32, std::min(rows, HeadRows(backend_.kind())),
                                          config_.vocabulary);
    return CheckAllocations(backend_);
  }

  void Forward(Step& step, KvCache& cache) const override {
    WEFT_CHECK(workspace_.logits != nullptr);
    const auto rows_of = [&](const auto& buffer) {
      return buffer->tensor().Rows(0, step.tokens());
    };
    const Tensor residual = rows_of(workspace_.residual);
    const Tensor normed = rows_of(workspace_.normed);
    const Tensor qkv = rows_of(workspace_.qkv);
    const Tensor attended = rows_of(workspace_.attended);
    const Tensor mlp = rows_of(workspace_.mlp);
    const float scale = 1 / std::sqrt(static_cast<float>(config_.attention.head_size));

    step.Embed(weights_.embedding ? *weights_.embedding : *weights_.head, residual);
    for (int layer = 0; layer < config_.layers; ++layer) {
      const BlockWeights& block = weights_.blocks[layer];
      step.Norm(*block.attention_norm, residual, normed);
      Project(step, block.qkv, normed, qkv);
      step.Attention({.layer = layer,
                      .scale = scale,
                      .window = config_.windows[layer],
                      .query_norm = block.query_norm.get(),
                      .key_norm = block.key_norm.get()},
                     *workspace_.rotary, cache, qkv, attended);
      step.Linear(*block.attention_output, attended, residual, Combine::kAdd);
      // Without a norm of its own, the MLP reads what attention read: GPT-J's parallel residual.
      if (block.mlp_norm) step.Norm(*block.mlp_norm, residual, normed);
      Project(step, block.mlp_input, normed, mlp);
      step.Linear(*block.mlp_output, mlp, residual, Combine::kAdd);
    }
    SampleFrom(residual, step);
  }

 private:
  struct Workspace {
    std::unique_ptr<Rotary> rotary;
    std::unique_ptr<Buffer> residual;
    std::unique_ptr<Buffer> normed;
    std::unique_ptr<Buffer> qkv;
    std::unique_ptr<Buffer> attended;
    std::unique_ptr<Buffer> mlp;
    std::unique_ptr<Buffer> logits;
  };

  void SampleFrom(Tensor residual, Step& step) const {
    const int most_rows = workspace_.logits->tensor().rows;
    for (int first = 0; first < step.samples(); first += most_rows) {
      const int rows = std::min(most_rows, step.samples() - first);
      const Tensor normed = workspace_.normed->tensor().Rows(0, rows);
      const Tensor logits = workspace_.logits->tensor().Rows(0, rows);
      step.NormSampleRows(*weights_.final_norm, residual, first, normed);
      step.Linear(*weights_.head, normed, logits, Combine::kStore);
      step.Sample(logits, first);
    }
  }

  const ModelConfig config_;
  const std::string description_;
  const DecoderWeights weights_;
  Backend& backend_;
  const int threads_;
  Workspace workspace_;
};

absl::Status CheckFit(const ModelFiles& files, const WeightPlan& plan, const Backend& backend) {
  if (const std::optional<std::string> reason = backend.Refuses(files.config.attention)) {
    return absl::InvalidArgumentError(absl::StrCat(files.checkpoint->source(), ": cannot run on ",
                                                   backend.description(), ": ", *reason));
  }
  const size_t available = backend.memory().available;
  if (plan.estimated_bytes <= available) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      files.checkpoint->source(), ": the weights (", plan.description, ") need ",
      DescribeBytes(plan.estimated_bytes), ", but ", backend.description(), " has ",
      DescribeBytes(available), " free; use a smaller model, or one quantized to fewer bits"));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Model>> Model::Load(const ModelFiles& files, Backend& backend,
                                                   const WeightOptions& options, int threads) {
  WEFT_ASSIGN_OR_RETURN(const WeightPlan plan, PlanWeights(*files.layout, options, backend.kind()));
  WEFT_RETURN_IF_ERROR(CheckFit(files, plan, backend));
  try {
    WEFT_ASSIGN_OR_RETURN(DecoderWeights weights,
                          LoadDecoderWeights(files, plan, backend, threads));
    return std::make_unique<Decoder>(files.config, plan.description, std::move(weights), backend,
                                     threads);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(files.checkpoint->source() +
                                        ": the host ran out of memory while loading it");
  }
}

}  // namespace weft
