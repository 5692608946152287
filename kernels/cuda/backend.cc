#include "kernels/cuda/backend.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "kernels/check.h"
#include "kernels/cuda/adapters/adapter.h"
#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/buffer.h"
#include "kernels/cuda/cuda.h"
#include "kernels/cuda/delta/delta.h"
#include "kernels/cuda/experts/experts.h"
#include "kernels/cuda/fallbacks.h"
#include "kernels/cuda/latent/layer.h"
#include "kernels/cuda/matmul/matmul.h"
#include "kernels/cuda/ops/norm.h"
#include "kernels/cuda/page_memory.h"
#include "kernels/cuda/pipeline.h"
#include "kernels/cuda/self_check.h"
#include "kernels/cuda/tuning/choices.h"
#include "kernels/cuda/tuning/tuner.h"

namespace weft::cuda {
namespace {

// A layer that is on a list for as long as it lives.
template <typename Layer>
class Listed final : public Layer {
 public:
  template <typename... Arguments>
  explicit Listed(std::vector<const Layer*>& list, Arguments&&... arguments)
      : Layer(std::forward<Arguments>(arguments)...), list_(list) {
    list_.push_back(this);
  }
  ~Listed() override { std::erase(list_, this); }

 private:
  std::vector<const Layer*>& list_;
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(const DeviceInfo& device, DType activations, const CudaOptions& options)
      : context_(device, options),
        activations_(activations),
        choices_(context_),
        self_check_(context_, activations, choices_),
        fallbacks_(FallbacksFrom(options.switches, device.capability)) {}

  Traits traits() const override { return CudaTraits(activations_); }
  std::string architecture() const override {
    return "sm_" + std::to_string(context_.device().capability);
  }
  // Tuning may differ from start to start, so it shows here and not in the architecture.
  std::string description() const override {
    return "cuda:" + std::to_string(context_.device().ordinal) + " (" + context_.device().name +
           ", " + architecture() + (choices_.uses_sm90a() ? "a, " : ", ") +
           std::string(NameOf(activations_)) + ")";
  }
  std::optional<std::string> failure() const override { return context_.failure(); }

  DeviceMemory memory() const override {
    DeviceMemory memory;
    Bound().Check(cudaMemGetInfo(&memory.available, &memory.total), "measuring memory");
    return memory;
  }

  std::optional<std::string> Refuses(const AttentionShape& shape) const override {
    return attention::Refuse(shape);
  }

  std::unique_ptr<Buffer> Allocate(DType dtype, int rows, int columns) override {
    return std::make_unique<DeviceBuffer>(Bound(), dtype, rows, columns);
  }
  void Upload(std::span<const float> values, Tensor to) override {
    cuda::Upload(Bound(), values, to);
  }
  void Download(Tensor from, std::span<float> values) override {
    cuda::Download(Bound(), from, values);
  }

  std::unique_ptr<LinearLayer> Load(const LinearWeights& weights) override {
    return std::make_unique<Listed<PackedLinear>>(linears_, Bound(), weights, activations_);
  }
  std::unique_ptr<ExpertLayer> Load(const ExpertWeights& weights) override {
    return std::make_unique<Listed<PackedExperts>>(experts_, Bound(), weights, activations_);
  }
  std::optional<std::string> RefusesLatent(const LatentShape& shape) const override {
    return latent::Refuse(shape);
  }
  std::unique_ptr<LatentLayer> Load(const LatentWeights& weights) override {
    return std::make_unique<Listed<latent::DeviceLatent>>(latents_, Bound(), weights, activations_);
  }
  std::optional<std::string> RefusesDelta(const DeltaShape& shape) const override {
    return delta::Refuse(shape);
  }
  std::unique_ptr<DeltaLayer> Load(const DeltaWeights& weights) override {
    return std::make_unique<Listed<delta::DeviceDelta>>(deltas_, Bound(), weights);
  }
  std::unique_ptr<NormLayer> Load(const NormWeights& weights) override {
    return std::make_unique<Listed<DeviceNorm>>(norms_, Bound(), weights);
  }
  std::unique_ptr<Rotary> Load(const RotaryTable& table) override {
    return std::make_unique<Listed<attention::DeviceRotary>>(rotaries_, Bound(), table);
  }

  LoadedAdapter LoadAdapter(const AdapterWeights& weights) const override {
    return DeviceAdapter::Load(context_.device(), weights, activations_);
  }

  std::unique_ptr<PageMemory> CreatePageMemory(int pages, size_t page_bytes) override {
    return std::make_unique<DevicePages>(Bound(), pages, page_bytes);
  }
  std::unique_ptr<KvCache> CreateKvCache(const KvCacheShape& shape) override {
    if (shape.dtype != activations_) {
      context_.Fail("on a GPU the KV cache must have the activations' type, " +
                    std::string(NameOf(activations_)) + ", and not " +
                    std::string(NameOf(shape.dtype)));
    }
    return std::make_unique<Listed<attention::DeviceKvCache>>(caches_, Bound(), shape);
  }

  std::unique_ptr<Pipeline> CreatePipeline(const PipelineShape& shape, ForwardPass pass) override {
    Context& context = Bound();
    for (const AttentionShape& heads : shape.attention) {
      if (const auto reason = Refuses(heads)) context.Fail(*reason);
    }
    ScratchSize scratch;
    std::set<RankedShape> shapes;
    for (const PackedLinear* layer : linears_) {
      if (layer->site() != kNone) {
        scratch.site_strips = std::max(scratch.site_strips, layer->matrix().strips);
      }
      if (!shapes.insert(ShapeOf(*layer, /*follows_norm=*/false)).second) continue;
      scratch.linear.Include(context.device(), *layer, shape.limits.tokens);
    }
    for (const PackedExperts* layer : experts_) {
      if (!shapes.insert(ShapeOf(*layer)).second) continue;
      scratch.experts.Include(context.device(), *layer, shape.limits.tokens);
    }
    for (const delta::DeviceDelta* layer : deltas_) {
      scratch.delta_bytes =
          std::max(scratch.delta_bytes, delta::ScratchBytes(layer->shape(), shape.limits.tokens));
    }
    for (const latent::DeviceLatent* layer : latents_) {
      scratch.latent_heads.insert(layer->shape().heads);
    }
    return MakePipeline(context, shape, scratch, choices_, std::move(pass));
  }

  void Tune(const BatchLimits& limits, const ForwardPass& pass) override {
    cuda::Tune(Bound(), limits, pass, choices_);
  }

  void Check(const PipelineShape& shape) override {
    context_.Bind();
    for (const PackedLinear* layer : linears_) self_check_.Linear(*layer, shape.limits.tokens);
    for (const PackedExperts* layer : experts_) self_check_.Experts(*layer, shape.limits.tokens);
    for (const DeviceNorm* layer : norms_) self_check_.Norm(*layer);
    if (!linears_.empty() && !norms_.empty())
      self_check_.NormInMatmul(*linears_.back(), *norms_.front());
    for (const AttentionShape& heads : shape.attention) CheckAttention(heads);
    if (!latents_.empty()) {
      for (const auto* rotary : rotaries_) self_check_.LatentAttention(rotary->view());
    }
    for (const delta::DeviceDelta* layer : deltas_) self_check_.Delta(layer->shape());
    self_check_.Sampling();
  }

  std::optional<std::string> FallBack() override {
    if (fallbacks_tried_ == fallbacks_.size()) return std::nullopt;
    const Fallback& next = fallbacks_[fallbacks_tried_++];
    context_.set_switches(next.switches);
    return next.without;
  }

 private:
  void CheckAttention(const AttentionShape& heads) {
    const auto has_norm = [this](int width) {
      return std::ranges::count(norms_, width, &DeviceNorm::width) > 0;
    };
    const int all_heads = heads.query_heads * heads.head_size;
    if (has_norm(all_heads)) self_check_.HeadNorms(all_heads);
    for (const auto* cache : caches_) {
      if (cache->shape().head_size != heads.head_size || cache->shape().rotated > 0) continue;
      for (const auto* rotary : rotaries_) {
        self_check_.Attention(heads, rotary->view(), cache->shape().int8,
                              has_norm(heads.head_size));
      }
    }
  }

  // The calling thread may differ from call to call.
  Context& Bound() const {
    context_.Bind();
    return context_;
  }

  mutable Context context_;  // Even a question can fail.
  DType activations_;
  Choices choices_;
  SelfCheck self_check_;
  std::vector<Fallback> fallbacks_;
  size_t fallbacks_tried_ = 0;
  std::vector<const PackedLinear*> linears_;
  std::vector<const PackedExperts*> experts_;
  std::vector<const delta::DeviceDelta*> deltas_;
  std::vector<const latent::DeviceLatent*> latents_;
  std::vector<const DeviceNorm*> norms_;
  std::vector<const attention::DeviceRotary*> rotaries_;
  std::vector<const attention::DeviceKvCache*> caches_;
};

}  // namespace

std::unique_ptr<Backend> MakeBackend(const DeviceInfo& device, DType activations,
                                     const CudaOptions& options) {
  WEFT_CHECK(activations == DType::kF16 || activations == DType::kBF16);
  return std::make_unique<CudaBackend>(device, activations, options);
}

}  // namespace weft::cuda
