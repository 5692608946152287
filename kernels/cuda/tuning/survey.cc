#include "kernels/cuda/tuning/survey.h"

#include <algorithm>
#include <utility>

namespace weft::cuda {
namespace {

class Surveyor final : public Step {
 public:
  Surveyor(Survey& survey, int tokens) : survey_(survey), tokens_(tokens) {}

  int tokens() const override { return tokens_; }
  int samples() const override { return tokens_; }

  void Embed(const LinearLayer&, float /*gain*/, Tensor) override {}
  void NormSampleRows(const NormLayer&, Tensor, int, Tensor) override { norm_.reset(); }
  void Sample(Tensor, int) override {}

  void Norm(const NormLayer& layer, Tensor in, Tensor out, Combine) override {
    norm_ = {&static_cast<const DeviceNorm&>(layer), in, out};
  }

  void Linear(const LinearLayer& layer, Tensor in, Tensor out, Combine combine) override {
    std::optional<PendingNorm> norm = std::exchange(norm_, std::nullopt);
    if (norm && norm->out != in) norm.reset();
    const auto& packed = static_cast<const PackedLinear&>(layer);
    const MatmulShape shape = ShapeOf(packed, norm.has_value());
    std::vector<MatmulCall>& calls = survey_.matmuls;
    const auto call = std::ranges::find(calls, shape, &MatmulCall::shape);
    if (call == calls.end()) {
      calls.push_back({shape, {&packed}, norm, in, out, combine});
    } else if (std::ranges::count(call->layers, &packed) == 0) {
      call->layers.push_back(&packed);
    }
  }

  void Experts(const ExpertLayer&, Tensor, Tensor, Tensor, Combine) override {}  // PENDING
  void Attention(const AttentionOptions& options, const Rotary& rotary, KvCache& cache, Tensor qkv,
                 Tensor out) override {
    const KvCacheShape& pages = static_cast<const attention::DeviceKvCache&>(cache).shape();
    const AttentionShape shape = pages.attention(out.columns);
    if (std::ranges::count(survey_.attention, shape, &AttentionCall::shape) > 0) return;
    survey_.attention.push_back(
        {shape, options, &static_cast<const attention::DeviceRotary&>(rotary), pages, qkv, out});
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
