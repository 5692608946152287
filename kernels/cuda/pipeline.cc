#include "kernels/cuda/pipeline.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "kernels/check.h"
#include "kernels/cuda/adapters/adapted_linear.h"
#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/base/graph.h"
#include "kernels/cuda/base/memory.h"
#include "kernels/cuda/cuda.h"
#include "kernels/cuda/delta/delta.h"
#include "kernels/cuda/latent/latent.h"
#include "kernels/cuda/ops/norm.h"
#include "kernels/cuda/ops/sampler.h"
#include "kernels/cuda/staging.h"
#include "kernels/state_check.h"

namespace weft::cuda {
namespace {

// Everything that attends. A staged batch has a plan for each of `plain`, and then of `latent`.
struct Attentions {
  Attentions(Context& context, const PipelineShape& shape, const std::set<int>& latent_heads,
             const Choices& choices) {
    const auto scratch = std::make_shared<attention::Scratch>();
    for (const AttentionShape& heads : shape.attention) {
      for (const int window : shape.windows) {
        plain.emplace_back(context, heads, window, shape.limits, choices.For(heads), scratch,
                           shape.tables);
      }
    }
    for (const int heads : latent_heads) {
      latent.emplace_back(context, heads, shape.limits, scratch, shape.tables);
    }
  }

  // For a step of so many rows.
  std::span<attention::Planner* const> Planners(int tokens) {
    planners.clear();
    for (attention::Attention& one : plain) planners.push_back(&one.planner());
    for (latent::LatentAttention& one : latent) planners.push_back(&one.PlannerFor(tokens));
    return planners;
  }

  std::vector<attention::Attention> plain;      // One for each shape of heads and each window.
  std::vector<latent::LatentAttention> latent;  // One for each number of heads.
  std::vector<attention::Planner*> planners;
};

// Each operation, with its scratch memory.
struct Operations {
  Context& context;
  const Choices& choices;
  Matmul matmul;
  AdaptedLinear adapted;
  Experts experts;
  Attentions attention;
  Sampler sampler;
  Memory delta_scratch;
};

// A norm into activations is held back until the next operation, since a matmul can do it in the
// same launch. That too stores the result, for any later reader.
class CudaStep final : public Step {
 public:
  CudaStep(Operations& operations, const StagedBatch& staged)
      : operations_(operations), staged_(staged) {}
  CudaStep(const CudaStep&) = delete;
  CudaStep& operator=(const CudaStep&) = delete;
  ~CudaStep() override { RunPendingNorm(); }

  int tokens() const override { return staged_.size.tokens; }
  int samples() const override { return staged_.size.samples; }

  void Embed(const LinearLayer& table, float gain, Tensor out) override {
    WEFT_CHECK(out.rows <= tokens());
    RunPendingNorm();
    cuda::Embed(operations_.context, static_cast<const PackedLinear&>(table), gain, staged_.batch,
                out);
  }

  void Norm(const NormLayer& layer, Tensor in, Tensor out, Combine combine) override {
    RunPendingNorm();
    const auto& norm = static_cast<const DeviceNorm&>(layer);
    if (out.dtype == DType::kF32) return norm.Run(operations_.context, in, out, combine);
    WEFT_CHECK(combine == Combine::kStore);
    norm_ = {&norm, in, out};
  }

  void NormSampleRows(const NormLayer& layer, Tensor in, int first_sample, Tensor out) override {
    WEFT_CHECK(first_sample >= 0 && first_sample + out.rows <= samples());
    WEFT_CHECK(out.dtype != DType::kF32);
    RunPendingNorm();
    static_cast<const DeviceNorm&>(layer).Run(operations_.context, in, out, Combine::kStore,
                                              staged_.batch.samples + first_sample);
  }

  void Linear(const LinearLayer& layer, Tensor in, Tensor out, Combine combine) override {
    const auto& packed = static_cast<const PackedLinear&>(layer);
    const MatmulChoice choice = operations_.choices.For(packed, in.rows, norm_ && norm_->out == in);
    if (!choice.norms_inputs) RunPendingNorm();
    const std::optional<PendingNorm> norm = std::exchange(norm_, std::nullopt);
    if (staged_.adapter_tiles.empty() || packed.site() == kNone) {
      return operations_.matmul.Run(choice.plan, packed, in, out, combine, norm);
    }
    WEFT_CHECK(in.rows == tokens());
    AdaptedLinear& adapted = operations_.adapted;
    operations_.matmul.Run(choice.plan, packed, in, adapted.EpilogueFor(packed, in.rows), norm);
    adapted.Finish(staged_.adapter_tiles, packed, in, out, combine);
  }

  void Experts(const ExpertLayer& layer, Tensor logits, Tensor in, Tensor out,
               Combine combine) override {
    RunPendingNorm();
    const auto& packed = static_cast<const PackedExperts&>(layer);
    // Only of a view with a row for each token is it known which rows are padding.
    const int32_t* real_rows = in.rows == tokens() ? &staged_.batch.counts->tokens : nullptr;
    operations_.experts.Run(operations_.choices.TileFor(packed, in.rows), packed,
                            {logits, in, out, combine, real_rows});
  }

  void LatentAttention(const LatentLayer& layer, const Rotary& rotary, KvCache& cache,
                       int cache_layer, Tensor queries, Tensor latents, Tensor out) override {
    WEFT_CHECK(latents.rows == tokens());
    RunPendingNorm();
    const auto& weights = static_cast<const latent::DeviceLatent&>(layer);
    std::vector<latent::LatentAttention>& all = operations_.attention.latent;
    const auto found =
        std::ranges::find(all, weights.shape().heads, &latent::LatentAttention::heads);
    WEFT_CHECK(found != all.end());
    found->Run(staged_.attention.last(all.size())[found - all.begin()], weights,
               static_cast<const attention::DeviceRotary&>(rotary),
               static_cast<const attention::DeviceKvCache&>(cache), cache_layer,
               {queries, latents, out});
  }

  void DeltaRule(const DeltaLayer& layer, PageMemory& states, int state_layer, Tensor qkvz,
                 Tensor gates, Tensor out) override {
    WEFT_CHECK(qkvz.rows == tokens());
    RunPendingNorm();
    static_cast<const delta::DeviceDelta&>(layer).Run(
        operations_.context,
        {staged_.segments, static_cast<const DevicePages&>(states), state_layer, qkvz, gates, out},
        operations_.delta_scratch);
  }

  void Attention(const AttentionOptions& options, const Rotary& rotary, KvCache& cache, Tensor qkv,
                 Tensor out) override {
    WEFT_CHECK(qkv.rows == tokens());
    RunPendingNorm();
    const auto& pages = static_cast<const attention::DeviceKvCache&>(cache);
    std::vector<attention::Attention>& all = operations_.attention.plain;
    const auto found = std::ranges::find_if(all, [&](const attention::Attention& one) {
      return one.Serves(pages.shape().attention(out.columns), options.window);
    });
    WEFT_CHECK(found != all.end());
    found->Run(staged_.attention[found - all.begin()], options,
               static_cast<const attention::DeviceRotary&>(rotary), pages, qkv, out);
  }

  void Sample(Tensor logits, int first_sample) override {
    WEFT_CHECK(first_sample >= 0 && first_sample + logits.rows <= samples());
    RunPendingNorm();
    operations_.sampler.Sample(staged_.batch, logits, first_sample);
  }

 private:
  void RunPendingNorm() {
    if (norm_) std::exchange(norm_, std::nullopt)->Run(operations_.context);
  }

  Operations& operations_;
  const StagedBatch& staged_;
  std::optional<PendingNorm> norm_;
};

// Few sizes mean few recordings. Small ones cost nothing extra, since the weights set their time,
// and large ones waste less than an eighth.
int PaddedRows(int rows) {
  const int power = static_cast<int>(std::bit_ceil(static_cast<unsigned>(rows)));
  return rows <= 16 ? power : RoundUp(rows, std::max(8, power / 16));
}

class CudaPipeline final : public Pipeline {
 public:
  CudaPipeline(Context& context, const PipelineShape& shape, const ScratchSize& scratch,
               const Choices& choices, ForwardPass pass)
      : context_(context),
        limits_(shape.limits),
        tables_(static_cast<int>(shape.tables.size())),
        state_pages_(shape.state_pages),
        takes_adapters_(shape.takes_adapters),
        pass_(std::move(pass)),
        operations_{context,
                    choices,
                    {context, scratch.linear},
                    {context, takes_adapters_ ? limits_.tokens : 0, scratch.site_strips},
                    {context, scratch.experts},
                    {context, shape, scratch.latent_heads, choices},
                    {context, limits_, shape.vocabulary},
                    Memory::OnDevice(context, scratch.delta_bytes, "DeltaNet's rows")},
        batch_(Memory::OnDevice(
            context, Staging::MostBytes(shape, operations_.attention.Planners(1)), "a batch")),
        last_sampled_(Memory::Zeroed(context, limits_.slots() * sizeof(int32_t), "the slots")),
        results_(Memory::Zeroed(context, limits_.tokens * sizeof(SampleResult), "results")),
        stagings_{Staging(context, batch_.bytes(), limits_.tokens),
                  Staging(context, batch_.bytes(), limits_.tokens)} {}

  ~CudaPipeline() override {
    context_.Bind();
    context_.Synchronize();
  }

  int depth() const override { return kDepth; }

  void RecordSteps() override {
    WEFT_CHECK(submitted_ == awaited_);
    context_.Bind();
    graphs_.clear();
    adapted_graphs_.clear();
    if (!context_.switches().graphs) return;
    // A recording keeps only the places of a batch's arrays, so any batch will do.
    Batch batch{.tokens = {0}, .positions = {0}, .cu_seqlens = {0, 1}, .tables = tables_};
    for (int table = 0; table < tables_; ++table) {
      batch.pages.push_back(0);
      batch.cu_pages.push_back(table + 1);
    }
    if (state_pages_ > 0) batch.states.emplace_back();
    RecordEachSize(batch);
    if (!takes_adapters_) return;
    batch.adapters = {nullptr};
    RecordEachSize(batch);
  }

  void Submit(const Batch& batch) override {
    WEFT_CHECK(submitted_ - awaited_ < kDepth);
    Staging& staging = stagings_[submitted_++ % kDepth];
    context_.Bind();
    if (!context_.ok()) return;

    BatchCounts size{static_cast<int32_t>(batch.tokens.size()),
                     static_cast<int32_t>(batch.samples.size())};
    WEFT_CHECK(size.tokens > 0 && size.tokens <= limits_.tokens && size.samples <= limits_.tokens);
    WEFT_CHECK(batch.sequences() <= limits_.sequences && batch.cu_seqlens.back() == size.tokens);
    WEFT_CHECK(std::ssize(batch.states) == (state_pages_ > 0 ? batch.sequences() : 0));
    for (int s = 0; s < std::ssize(batch.states); ++s) CheckStates(batch, s, state_pages_);
    WEFT_CHECK(batch.adapters.empty() ||
               (takes_adapters_ && std::ssize(batch.adapters) == batch.sequences()));
    const auto graph = GraphFor(batch, size);
    const bool is_recorded = graph != GraphsLike(batch).end();
    if (is_recorded) size = {graph->first, graph->first};

    const StagedBatch staged = Upload(staging, batch, size, is_recorded);
    if (!batch.slot_histories.empty()) {
      operations_.sampler.ReplaceHistories(staged.batch,
                                           static_cast<int>(batch.slot_histories.size()));
    }
    if (is_recorded) {
      graph->second.Launch();
    } else {
      Queue(staged);
    }
    staging.Download(staged.batch.results);
  }

  std::optional<std::span<const SampleResult>> Wait() override {
    WEFT_CHECK(awaited_ < submitted_ || !context_.ok());
    if (awaited_ == submitted_) return std::nullopt;
    const std::span<const SampleResult> results = stagings_[awaited_++ % kDepth].Await();
    if (!context_.ok()) return std::nullopt;
    return results;
  }

 private:
  static constexpr int kDepth = 2;

  using Graphs = std::map<int, Graph>;  // By rows, each of which has a sample.

  // A step with no adapter launches none of their kernels, and so has recordings of its own.
  Graphs& GraphsLike(const Batch& batch) {
    return batch.adapters.empty() ? graphs_ : adapted_graphs_;
  }

  void RecordEachSize(const Batch& batch) {
    const int most_rows = std::min(std::max(limits_.sequences, kCudaCheapRows), limits_.tokens);
    for (int rows = 0; rows < most_rows && context_.ok();) {
      rows = std::min(PaddedRows(rows + 1), limits_.tokens);
      const StagedBatch staged = Upload(stagings_[0], batch, {rows, rows}, /*is_recorded=*/true);
      GraphsLike(batch).try_emplace(rows, context_, [&] { Queue(staged); });
      context_.Synchronize();
    }
  }

  // The recording that serves a step of decoding, with its drafts or the short end of a prompt.
  Graphs::iterator GraphFor(const Batch& batch, BatchCounts size) {
    const bool is_short = size.tokens - batch.sequences() < kCudaCheapRows;
    Graphs& graphs = GraphsLike(batch);
    return is_short && size.samples <= size.tokens ? graphs.lower_bound(size.tokens) : graphs.end();
  }

  // The stream's order keeps this upload behind the previous step, so one device copy serves all.
  StagedBatch Upload(Staging& staging, const Batch& batch, BatchCounts size, bool is_recorded) {
    StagedBatch staged = staging.Upload(batch, operations_.attention.Planners(size.tokens), size,
                                        is_recorded, batch_.as<std::byte>());
    staged.batch.last_sampled = last_sampled_.as<int32_t>();
    staged.batch.results = results_.as<SampleResult>();
    return staged;
  }

  void Queue(const StagedBatch& staged) {
    CudaStep step(operations_, staged);
    pass_(step);
  }

  Context& context_;
  BatchLimits limits_;
  int tables_;
  int state_pages_;
  bool takes_adapters_;
  ForwardPass pass_;
  Operations operations_;
  Memory batch_;
  Memory last_sampled_;
  Memory results_;
  std::array<Staging, kDepth> stagings_;
  Graphs graphs_;
  Graphs adapted_graphs_;
  int64_t submitted_ = 0;
  int64_t awaited_ = 0;
};

}  // namespace

std::unique_ptr<Pipeline> MakePipeline(Context& context, const PipelineShape& shape,
                                       const ScratchSize& scratch, const Choices& choices,
                                       ForwardPass pass) {
  return std::make_unique<CudaPipeline>(context, shape, scratch, choices, std::move(pass));
}

}  // namespace weft::cuda
