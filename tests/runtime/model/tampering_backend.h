// A real back end whose loads a test can see and change.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "kernels/backend.h"
#include "kernels/cpu/cpu.h"

namespace weft {

class TamperingBackend : public Backend {
 public:
  TamperingBackend() = default;
  explicit TamperingBackend(std::unique_ptr<Backend> real) : real_(std::move(real)) {}

  std::function<void(LinearWeights&)> on_linear;
  std::function<void(ExpertWeights&)> on_experts;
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
    return real_->CreatePipeline(shape, std::move(pass));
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

}  // namespace weft
