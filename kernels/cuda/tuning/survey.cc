#include "kernels/cuda/tuning/survey.h"

#include <algorithm>
#include <utility>

namespace weft::cuda {
namespace {

// Keeps `call` if it is the first of its shape, and otherwise only its one layer.
template <typename Call>
void Note(std::vector<Call>& calls, const Call& call) {
  const auto earlier = std::ranges::find(calls, call.shape, &Call::shape);
  if (earlier == calls.end()) {
    calls.push_back(call);
  } else if (std::ranges::count(earlier->layers, call.layers.front()) == 0) {
    earlier->layers.push_back(call.layers.front());
  }
}

// It holds a norm back for as long as the pipeline's step does.
class Surveyor final : public Step {
 public:
  Surveyor(Survey& survey, int tokens) : survey_(survey), tokens_(tokens) {}

  int tokens() const override { return tokens_; }
  int samples() const override { return tokens_; }

  void Embed(const LinearLayer&, float /*gain*/, Tensor) override { norm_.reset(); }
  void NormSampleRows(const NormLayer&, Tensor, int, Tensor) override { norm_.reset(); }
  void Sample(Tensor, int) override { norm_.reset(); }

  void Norm(const NormLayer& layer, Tensor in, Tensor out, Combine) override {
    norm_ = {&static_cast<const DeviceNorm&>(layer), in, out};
  }

  void Linear(const LinearLayer& layer, Tensor in, Tensor out, Combine combine) override {
    std::optional<PendingNorm> norm = std::exchange(norm_, std::nullopt);
    if (norm && norm->out != in) norm.reset();
    const auto& packed = static_cast<const PackedLinear&>(layer);
    Note(survey_.matmuls, {ShapeOf(packed, norm.has_value()), {&packed}, norm, in, out, combine});
  }

  void Experts(const ExpertLayer& layer, Tensor logits, Tensor in, Tensor out,
               Combine combine) override {
    norm_.reset();
    const auto& packed = static_cast<const PackedExperts&>(layer);
    Note(survey_.experts, {ShapeOf(packed), {&packed}, {logits, in, out, combine}});
  }

  // It has no kernels to choose from.
  void LatentAttention(const LatentLayer&, const Rotary&, KvCache&, int, Tensor, Tensor,
                       Tensor) override {
    norm_.reset();
  }

  // Nor has this, so tuning never touches a state.
  void DeltaRule(const DeltaLayer&, PageMemory&, int, Tensor, Tensor, Tensor) override {
    norm_.reset();
  }

  void Attention(const AttentionOptions& options, const Rotary& rotary, KvCache& cache, Tensor qkv,
                 Tensor out) override {
    norm_.reset();
    const KvCacheShape& pages = static_cast<const attention::DeviceKvCache&>(cache).shape();
    const AttentionShape shape = pages.attention(out.columns);
    if (!options.appends) return;  // A race must fill its own cache.
    const auto& table = static_cast<const attention::DeviceRotary&>(rotary);
    const AttentionCall call{shape, options, &table, pages, qkv, out};
    const auto known = std::ranges::find(survey_.attention, shape, &AttentionCall::shape);
    if (known == survey_.attention.end()) {
      survey_.attention.push_back(call);
    } else if (known->options.window > 0 && options.window == 0) {
      *known = call;  // The layers that see every key take the most time.
    }
  }

 private:
  Survey& survey_;
  int tokens_;
  std::optional<PendingNorm> norm_;
};

}  // namespace

Survey TakeSurvey(const ForwardPass& pass, int tokens) {
  Survey survey;
  Surveyor surveyor(survey, tokens);
  pass(surveyor);
  return survey;
}

}  // namespace weft::cuda
