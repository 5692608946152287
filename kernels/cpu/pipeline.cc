#include "kernels/cpu/pipeline.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "kernels/cpu/adapter_terms.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/batch_check.h"
#include "kernels/cpu/delta.h"
#include "kernels/cpu/experts.h"
#include "kernels/cpu/latent.h"
#include "kernels/cpu/multiplier.h"
#include "kernels/cpu/norm.h"
#include "kernels/cpu/sampler.h"

namespace weft::cpu {
namespace {

class CpuPipeline final : public Pipeline, private Step {
 public:
  CpuPipeline(Machine& machine, const PipelineShape& shape, const ScratchNeeds& needs,
              ForwardPass pass)
      : machine_(machine),
        shape_(shape),
        state_pages_(shape.state_pages),
        pass_(std::move(pass)),
        multiplier_(machine, needs, ExpertMixer::WaveRows(needs, shape.limits.tokens)),
        terms_(machine, needs, shape.takes_adapters ? shape.limits.tokens : 0),
        mixer_(machine, multiplier_, needs, shape.limits.tokens),
        sampler_(machine, shape) {
    for (const AttentionShape& heads : shape.attention) {
      attenders_.emplace_back(machine, heads, shape.limits);
    }
    for (const LatentShape& latent : needs.latents) {
      latent_attenders_.emplace_back(machine, multiplier_, latent, shape.limits);
    }
    token_ids_.reserve(shape.limits.tokens);
    results_.reserve(shape.limits.tokens);
  }

  int depth() const override { return 1; }

  void Submit(const Batch& batch) override {
    if (machine_.failed()) return;
    CheckBatch(batch, shape_);
    batch_ = &batch;
    token_ids_.clear();
    for (const int32_t token : batch.tokens) {
      token_ids_.push_back(token >= 0 ? token : sampler_.last_sampled(LastSampledBy(token)));
    }
    results_.resize(batch.samples.size());
    sampler_.ReplaceHistories(batch);
    terms_.GroupRows(batch);
    pass_(*this);
    batch_ = nullptr;
  }

  std::optional<std::span<const SampleResult>> Wait() override {
    if (machine_.failed()) return std::nullopt;
    return results_;
  }

 private:
  int tokens() const override { return static_cast<int>(batch_->tokens.size()); }
  int samples() const override { return static_cast<int>(batch_->samples.size()); }

  void Embed(const LinearLayer& table, float gain, Tensor out) override {
    WEFT_CHECK(out.rows <= tokens());
    machine_.pool.ForEach(out.rows, [&](int row, int /*thread*/) {
      static_cast<const PackedLinear&>(table).Embed(token_ids_[row], gain,
                                                    std::span(RowOf(out, row), out.columns));
    });
  }

  void Norm(const NormLayer& layer, Tensor in, Tensor out, Combine combine) override {
    WEFT_CHECK(in.rows == out.rows && combine != Combine::kMultiply);
    NormRows(layer, in, out, combine, [](int row) { return row; });
  }

  void NormSampleRows(const NormLayer& layer, Tensor in, int first_sample, Tensor out) override {
    WEFT_CHECK(first_sample >= 0 && first_sample + out.rows <= samples());
    NormRows(layer, in, out, Combine::kStore,
             [&](int row) { return batch_->samples[first_sample + row].row; });
  }

  void Linear(const LinearLayer& layer, Tensor in, Tensor out, Combine combine) override {
    const auto& packed = static_cast<const PackedLinear&>(layer);
    WEFT_CHECK(in.rows == out.rows);
    if (in.rows == 0) return;
    multiplier_.Queue(packed, in, out, combine, {}, terms_.Compute(packed, in));
    multiplier_.RunQueued();
  }

  void Experts(const ExpertLayer& layer, Tensor logits, Tensor in, Tensor out,
               Combine combine) override {
    mixer_.Mix(static_cast<const PackedExperts&>(layer), logits, in, out, combine);
  }

  void DeltaRule(const DeltaLayer& layer, PageMemory& states, int state_layer, Tensor qkvz,
                 Tensor gates, Tensor out) override {
    RunDeltaRule(machine_,
                 {*batch_, static_cast<const PackedDelta&>(layer), static_cast<HostPages&>(states),
                  state_pages_, state_layer, qkvz, gates, out});
  }

  void Attention(const AttentionOptions& options, const Rotary& rotary, KvCache& cache, Tensor qkv,
                 Tensor out) override {
    const auto& pages = static_cast<PagedCache&>(cache);
    const auto attender =
        std::ranges::find(attenders_, pages.shape().attention(out.columns), &Attender::shape);
    WEFT_CHECK(attender != attenders_.end());
    attender->Attend(*batch_, options, static_cast<const HostRotary&>(rotary).table, pages, qkv,
                     out);
  }

  void LatentAttention(const LatentLayer& layer, const Rotary& rotary, KvCache& cache,
                       int cache_layer, Tensor queries, Tensor latents, Tensor out) override {
    const auto& packed = static_cast<const PackedLatent&>(layer);
    const auto attender =
        std::ranges::find(latent_attenders_, packed.shape(), &LatentAttender::shape);
    WEFT_CHECK(attender != latent_attenders_.end());
    attender->Attend(*batch_, packed, static_cast<const HostRotary&>(rotary).table,
                     static_cast<PagedCache&>(cache), cache_layer, queries, latents, out);
  }

  void Sample(Tensor logits, int first_sample) override {
    sampler_.Sample(*batch_, logits, first_sample, results_);
  }

  template <typename SourceRow>
  void NormRows(const NormLayer& layer, Tensor in, Tensor out, Combine combine,
                SourceRow source_row) {
    NormTask task = HostNorm::TaskFor(layer);
    task.adds = combine == Combine::kAdd;
    WEFT_CHECK(in.columns == task.columns && out.columns == task.columns);
    machine_.pool.ForEachRange(out.rows, RowsPerTask(in.columns), [&](int first, int end) {
      for (int row = first; row < end; ++row) {
        machine_.kernels.norm(task, RowOf(in, source_row(row)), RowOf(out, row));
      }
    });
  }

  Machine& machine_;
  PipelineShape shape_;
  int state_pages_;
  ForwardPass pass_;
  Multiplier multiplier_;
  AdapterTerms terms_;
  ExpertMixer mixer_;
  std::vector<Attender> attenders_;
  std::vector<LatentAttender> latent_attenders_;
  Sampler sampler_;
  const Batch* batch_ = nullptr;
  std::vector<int32_t> token_ids_;
  std::vector<SampleResult> results_;
};

}  // namespace

std::unique_ptr<Pipeline> MakePipeline(Machine& machine, const PipelineShape& shape,
                                       const ScratchNeeds& needs, ForwardPass pass) {
  return std::make_unique<CpuPipeline>(machine, shape, needs, std::move(pass));
}

}  // namespace weft::cpu
