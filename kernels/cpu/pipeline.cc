#include "kernels/cpu/pipeline.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "kernels/cpu/attention.h"
#include "kernels/cpu/experts.h"
#include "kernels/cpu/multiplier.h"
#include "kernels/cpu/norm.h"
#include "kernels/cpu/sampler.h"

namespace weft::cpu {
namespace {

void CheckBatch(const Batch& batch, const BatchLimits& limits) {
  WEFT_CHECK(batch.tokens.size() <= limits.tokens && batch.samples.size() <= limits.tokens);
  WEFT_CHECK(batch.sequences() <= limits.sequences);
  WEFT_CHECK(batch.positions.size() == batch.tokens.size());
  WEFT_CHECK(batch.cu_seqlens.back() == batch.tokens.size());
  WEFT_CHECK(batch.cu_pages.size() == batch.cu_seqlens.size());
  WEFT_CHECK(batch.cu_pages.back() == batch.pages.size());
  for (int s = 0; s < batch.sequences(); ++s) {
    WEFT_CHECK(batch.cu_seqlens[s] < batch.cu_seqlens[s + 1]);
    const int length = batch.positions[batch.cu_seqlens[s + 1] - 1] + 1;
    WEFT_CHECK(length <= limits.context);
    WEFT_CHECK(CeilDiv(length, kPageTokens) <= batch.cu_pages[s + 1] - batch.cu_pages[s]);
  }
}

class CpuPipeline final : public Pipeline, private Step {
 public:
  CpuPipeline(Machine& machine, const PipelineShape& shape, const ScratchNeeds& needs,
              ForwardPass pass)
      : machine_(machine),
        limits_(shape.limits),
        pass_(std::move(pass)),
        multiplier_(machine, needs, ExpertMixer::WaveRows(needs, limits_.tokens)),
        mixer_(machine, multiplier_, needs, limits_.tokens),
        sampler_(machine, shape) {
    for (const AttentionShape& heads : shape.attention) {
      attenders_.emplace_back(machine, heads, limits_);
    }
    token_ids_.reserve(limits_.tokens);
    results_.reserve(limits_.tokens);
  }

  int depth() const override { return 1; }

  void Submit(const Batch& batch) override {
    if (machine_.failed()) return;
    CheckBatch(batch, limits_);
    batch_ = &batch;
    token_ids_.clear();
    for (const int32_t token : batch.tokens) {
      token_ids_.push_back(token >= 0 ? token : sampler_.last_sampled(LastSampledBy(token)));
    }
    results_.resize(batch.samples.size());
    sampler_.ReplaceHistories(batch);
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
    const Product product{&static_cast<const PackedLinear&>(layer), in.rows};
    multiplier_.Multiply({&product, 1}, in, {}, out, combine);
  }

  void Experts(const ExpertLayer& layer, Tensor logits, Tensor in, Tensor out,
               Combine combine) override {
    mixer_.Mix(static_cast<const PackedExperts&>(layer), logits, in, out, combine);
  }

  void LatentAttention(const LatentLayer&, const Rotary&, KvCache&, int, Tensor, Tensor,
                       Tensor) override {}  // PENDING

  void DeltaRule(const DeltaLayer&, PageMemory&, int, Tensor, Tensor, Tensor) override {
  }  // PENDING

  void Attention(const AttentionOptions& options, const Rotary& rotary, KvCache& cache, Tensor qkv,
                 Tensor out) override {
    const auto& pages = static_cast<PagedCache&>(cache);
    const auto attender =
        std::ranges::find(attenders_, pages.shape().attention(out.columns), &Attender::shape);
    WEFT_CHECK(attender != attenders_.end());
    attender->Attend(*batch_, options, static_cast<const HostRotary&>(rotary).table, pages, qkv,
                     out);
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
  BatchLimits limits_;
  ForwardPass pass_;
  Multiplier multiplier_;
  ExpertMixer mixer_;
  std::vector<Attender> attenders_;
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
