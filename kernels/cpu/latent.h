// Latent attention, in the absorbed form. It is attention with one key head, between two small
// linear layers for each query head.
//
// The heads go in waves. A row of the scratch memory holds the wave's queries and then the token's
// key, each as its rotated channels and then a latent's worth. Attention leaves a head's weighted
// sum of latents in place of its query. No head's arithmetic involves another, so it changes no bit
// where the waves are cut.
#pragma once

#include <deque>

#include "kernels/cpu/attention.h"
#include "kernels/cpu/multiplier.h"
#include "kernels/cpu/norm.h"

namespace weft::cpu {

class PackedLatent final : public LatentLayer {
 public:
  PackedLatent(Machine& machine, const LatentWeights& weights);

  size_t bytes() const override;

  ScratchNeeds needs() const { return {.latents = {shape_}}; }
  const LatentShape& shape() const { return shape_; }
  float scale() const { return scale_; }
  const HostNorm& norm() const { return norm_; }
  // From a head's query to the latent: the transpose of its key's expansion.
  const PackedLinear& absorption(int head) const { return absorptions_[head]; }
  // From the latent to a head's value.
  const PackedLinear& expansion(int head) const { return expansions_[head]; }

 private:
  LatentShape shape_;
  float scale_;
  HostNorm norm_;
  std::deque<PackedLinear> absorptions_;
  std::deque<PackedLinear> expansions_;
};

class LatentAttender {
 public:
  LatentAttender(Machine& machine, Multiplier& multiplier, const LatentShape& shape,
                 const BatchLimits& limits);

  const LatentShape& shape() const { return shape_; }

  // As Step::LatentAttention.
  void Attend(const Batch& batch, const PackedLatent& layer, const RotaryTable& rotary,
              const PagedCache& cache, int cache_layer, Tensor queries, Tensor latents, Tensor out);

 private:
  // Each fills its part of the wave's rows.
  void AbsorbQueries(const PackedLatent& layer, int first_head, Tensor queries, Tensor absorbed);
  void MakeKeys(const PackedLatent& layer, Tensor latents, Tensor keys);

  Machine& machine_;
  Multiplier& multiplier_;
  LatentShape shape_;
  int head_size_;
  Attender attender_;
  Memory wave_;
};

}  // namespace weft::cpu
