// A real back end whose loads a test can see and change.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "kernels/backend.h"
#include "kernels/cpu/cpu.h"
#include "kernels/reference/reference.h"

namespace weft {

// Changes the options of each attention on their way to a real step.
class TamperingStep : public Step {
 public:
  TamperingStep(Step& real, std::function<void(AttentionOptions&)> change)
      : real_(real), change_(std::move(change)) {}

  void Attention(const AttentionOptions& options, const Rotary& rotary, KvCache& cache, Tensor qkv,
                 Tensor out) override {
    AttentionOptions changed = options;
    change_(changed);
    real_.Attention(changed, rotary, cache, qkv, out);
  }

  int tokens() const override { return real_.tokens(); }
  int samples() const override { return real_.samples(); }
  void Embed(const LinearLayer& table, float gain, Tensor out) override {
    real_.Embed(table, gain, out);
  }
  void Norm(const NormLayer& layer, Tensor in, Tensor out, Combine combine) override {
    real_.Norm(layer, in, out, combine);
  }
  void NormSampleRows(const NormLayer& layer, Tensor in, int first_sample, Tensor out) override {
    real_.NormSampleRows(layer, in, first_sample, out);
  }
  void Linear(const LinearLayer& layer, Tensor in, Tensor out, Combine combine) override {
    real_.Linear(layer, in, out, combine);
  }
  void Experts(const ExpertLayer& layer, Tensor logits, Tensor in, Tensor out,
               Combine combine) override {
    real_.Experts(layer, logits, in, out, combine);
  }
  void LatentAttention(const LatentLayer& layer, const Rotary& rotary, KvCache& cache,
                       int cache_layer, Tensor queries, Tensor latents, Tensor out) override {
    real_.LatentAttention(layer, rotary, cache, cache_layer, queries, latents, out);
  }
  void DeltaRule(const DeltaLayer& layer, PageMemory& states, int state_layer, Tensor qkvz,
                 Tensor gates, Tensor out) override {
    real_.DeltaRule(layer, states, state_layer, qkvz, gates, out);
  }
  void Sample(Tensor logits, int first_sample) override { real_.Sample(logits, first_sample); }

 private:
  Step& real_;
  const std::function<void(AttentionOptions&)> change_;
};

class TamperingBackend : public Backend {
 public:
  TamperingBackend() = default;
  explicit TamperingBackend(std::unique_ptr<Backend> real) : real_(std::move(real)) {}

  std::function<void(LinearWeights&)> on_linear;
  std::function<void(ExpertWeights&)> on_experts;
  std::function<void(AttentionOptions&)> on_attention;
  std::function<void(LatentWeights&)> on_latent;
  std::function<void(DeltaWeights&)> on_delta;
  std::function<void()> after_check;
  std::optional<DeviceMemory> pretended_memory;
  std::optional<std::string> pretended_refusal;

  std::unique_ptr<LinearLayer> Load(const LinearWeights& weights) override {
    LinearWeights changed = weights;
    if (on_linear) on_linear(changed);
    return real_->Load(changed);
  }
  std::unique_ptr<ExpertLayer> Load(const ExpertWeights& weights) override {
    ExpertWeights changed = weights;
    if (on_experts) on_experts(changed);
    return real_->Load(changed);
  }
  std::unique_ptr<LatentLayer> Load(const LatentWeights& weights) override {
    LatentWeights changed = weights;
    if (on_latent) on_latent(changed);
    return real_->Load(changed);
  }
  std::unique_ptr<DeltaLayer> Load(const DeltaWeights& weights) override {
    DeltaWeights changed = weights;
    if (on_delta) on_delta(changed);
    return real_->Load(changed);
  }
  std::optional<std::string> RefusesLatent(const LatentShape& shape) const override {
    return real_->RefusesLatent(shape);
  }
  std::optional<std::string> RefusesDelta(const DeltaShape& shape) const override {
    return real_->RefusesDelta(shape);
  }
  LoadedAdapter LoadAdapter(const AdapterWeights& weights) const override {
    return real_->LoadAdapter(weights);
  }
  std::unique_ptr<PageMemory> CreatePageMemory(int pages, size_t page_bytes) override {
    return real_->CreatePageMemory(pages, page_bytes);
  }
  DeviceMemory memory() const override { return pretended_memory.value_or(real_->memory()); }
  std::optional<std::string> Refuses(const AttentionShape& shape) const override {
    return pretended_refusal ? pretended_refusal : real_->Refuses(shape);
  }

  Traits traits() const override { return real_->traits(); }
  std::string architecture() const override { return real_->architecture(); }
  std::string description() const override { return real_->description(); }
  std::optional<std::string> failure() const override { return real_->failure(); }
  std::unique_ptr<Buffer> Allocate(DType dtype, int rows, int columns) override {
    return real_->Allocate(dtype, rows, columns);
  }
  void Upload(std::span<const float> values, Tensor to) override { real_->Upload(values, to); }
  void Download(Tensor from, std::span<float> values) override { real_->Download(from, values); }
  std::unique_ptr<NormLayer> Load(const NormWeights& weights) override {
    return real_->Load(weights);
  }
  std::unique_ptr<Rotary> Load(const RotaryTable& table) override { return real_->Load(table); }
  std::unique_ptr<KvCache> CreateKvCache(const KvCacheShape& shape) override {
    return real_->CreateKvCache(shape);
  }
  std::unique_ptr<Pipeline> CreatePipeline(const PipelineShape& shape, ForwardPass pass) override {
    if (!on_attention) return real_->CreatePipeline(shape, std::move(pass));
    return real_->CreatePipeline(shape, [this, pass = std::move(pass)](Step& real_step) {
      TamperingStep step(real_step, on_attention);
      pass(step);
    });
  }
  void Tune(const BatchLimits& limits, const ForwardPass& pass) override {
    real_->Tune(limits, pass);
  }
  void Check(const PipelineShape& shape) override {
    real_->Check(shape);
    if (after_check) after_check();
  }
  std::optional<std::string> FallBack() override { return real_->FallBack(); }

 private:
  std::unique_ptr<Backend> real_ = OpenCpuBackend(SupportedInstructionSets().front(), 1);
};

// For `on_linear`. The CPU then rounds nothing to int8.
inline void WriteOutInF32(LinearWeights& weights) {
  const reference::HostMatrix exact = reference::Dequantize(weights.matrix);
  const auto bytes = std::as_bytes(std::span(exact.values));
  weights.matrix =
      DenseMatrix{exact.columns, exact.rows, DType::kF32, {bytes.begin(), bytes.end()}};
}

}  // namespace weft
