// Mixtures of experts. A *pair* is a row and one of its experts. A step's pairs are sorted by
// expert, so that each expert multiplies all its rows at once.
//
// The experts run by rising index, in *waves* of as many as the scratch memory holds. A wave is one
// parallel loop for up, one for down, and one that adds the results to their rows. So a row's sum
// is one chain over its experts, from its old value or from 0, wherever the waves are cut.
#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "kernels/cpu/buffer.h"
#include "kernels/cpu/linear.h"
#include "kernels/cpu/multiplier.h"
#include "kernels/cpu/routing.h"

namespace weft::cpu {

struct PackedExperts final : ExpertLayer {
  PackedExperts(Machine& machine, const ExpertWeights& weights);

  size_t bytes() const override;

  ScratchNeeds needs() const;

  Routing routing;
  std::deque<PackedLinear> up;
  std::deque<PackedLinear> down;
};

// Runs layers of experts, and owns their scratch memory.
class ExpertMixer {
 public:
  // For steps of up to `tokens` rows. `multiplier` must take WaveRows() rows.
  ExpertMixer(Machine& machine, Multiplier& multiplier, const ScratchNeeds& needs, int tokens);

  // The most pairs in a wave. It is at least `tokens`, so that any expert fits.
  static int WaveRows(const ScratchNeeds& needs, int tokens);

  void Mix(const PackedExperts& layer, Tensor logits, Tensor in, Tensor out, Combine combine);

 private:
  void RouteRows(const Routing& routing, Tensor logits);
  void SortPairs(int experts, int chosen, int rows);
  // Gives a row for each pair of the experts [first, end).
  Tensor RunWave(const PackedExperts& layer, int first, int end, Tensor in);
  void AddWave(Tensor results, int first_pair, int chosen, bool clears, Tensor out) const;

  Machine& machine_;
  Multiplier& multiplier_;
  int wave_rows_;
  std::vector<Choice> choices_;        // [rows][chosen]
  std::vector<int32_t> choice_pairs_;  // Each choice's place among the sorted pairs.
  std::vector<int32_t> pair_rows_;
  std::vector<int32_t> first_pairs_;  // For each expert, and then the number of pairs.
  std::vector<Product> products_;
  HostBuffer gated_;
  HostBuffer results_;
};

}  // namespace weft::cpu
