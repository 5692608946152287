#include "kernels/cpu/experts.h"

#include <algorithm>
#include <numeric>
#include <span>

namespace weft::cpu {
namespace {

// Even where steps are small, a wave takes all the pairs of a few rows.
constexpr int kLeastWaveRows = 256;
// Routing a row takes about as long as light work on so many columns for each expert.
constexpr int kRoutingCost = 16;

}  // namespace

PackedExperts::PackedExperts(Machine& machine, const ExpertWeights& weights)
    : routing(weights.routing) {
  WEFT_CHECK(weights.up.size() == weights.down.size());
  CheckRouting(routing, static_cast<int>(weights.up.size()));
  for (const LinearWeights& expert : weights.up) up.emplace_back(machine, expert);
  for (const LinearWeights& expert : weights.down) down.emplace_back(machine, expert);
}

size_t PackedExperts::bytes() const {
  size_t total = std::span(routing.biases).size_bytes() + std::span(routing.gains).size_bytes();
  for (size_t expert = 0; expert < up.size(); ++expert) {
    total += up[expert].bytes() + down[expert].bytes();
  }
  return total;
}

ScratchNeeds PackedExperts::needs() const {
  ScratchNeeds most{.experts = static_cast<int>(up.size()),
                    .chosen_experts = routing.chosen,
                    .expert_width = up[0].outputs(),
                    .expert_outputs = down[0].outputs()};
  for (const PackedLinear& expert : up) most.Include(expert.needs());
  for (const PackedLinear& expert : down) most.Include(expert.needs());
  return most;
}

ExpertMixer::ExpertMixer(Machine& machine, Multiplier& multiplier, const ScratchNeeds& needs,
                         int tokens)
    : machine_(machine),
      multiplier_(multiplier),
      wave_rows_(WaveRows(needs, tokens)),
      choices_(static_cast<size_t>(tokens) * needs.chosen_experts),
      choice_pairs_(choices_.size()),
      pair_rows_(choices_.size()),
      first_pairs_(needs.experts + 1),
      gated_(machine.allocator, DType::kF32, wave_rows_, needs.expert_width),
      results_(machine.allocator, DType::kF32, wave_rows_, needs.expert_outputs) {
  products_.reserve(needs.experts);
}

int ExpertMixer::WaveRows(const ScratchNeeds& needs, int tokens) {
  return std::max(tokens, std::min(tokens * needs.chosen_experts, kLeastWaveRows));
}

void ExpertMixer::Mix(const PackedExperts& layer, Tensor logits, Tensor in, Tensor out,
                      Combine combine) {
  const int experts = static_cast<int>(layer.up.size());
  const int chosen = layer.routing.chosen;
  WEFT_CHECK(logits.columns == experts && logits.rows == in.rows && out.rows == in.rows);
  WEFT_CHECK(out.columns == layer.down[0].outputs() && combine != Combine::kMultiply);
  WEFT_CHECK(experts < first_pairs_.size() && in.rows <= wave_rows_);
  WEFT_CHECK(static_cast<size_t>(in.rows) * chosen <= choices_.size());
  RouteRows(layer.routing, logits);
  SortPairs(experts, chosen, in.rows);
  for (int first = 0, end = 0; first_pairs_[first] < first_pairs_[experts]; first = end) {
    while (end < experts && first_pairs_[end + 1] - first_pairs_[first] <= wave_rows_) ++end;
    AddWave(RunWave(layer, first, end, in), first_pairs_[first], chosen,
            combine == Combine::kStore && first == 0, out);
  }
}

void ExpertMixer::RouteRows(const Routing& routing, Tensor logits) {
  const int task_rows = RowsPerTask(kRoutingCost * logits.columns);
  machine_.pool.ForEachRange(logits.rows, task_rows, [&](int first, int end) {
    for (size_t row = first; row < end; ++row) {
      Route(machine_.kernels, routing, std::span(RowOf(logits, row), logits.columns),
            std::span(choices_).subspan(row * routing.chosen, routing.chosen));
    }
  });
}

// A counting sort. Each expert's entry starts at its end, and falls as its pairs are placed.
void ExpertMixer::SortPairs(int experts, int chosen, int rows) {
  const std::span<int32_t> places = std::span(first_pairs_).first(experts + 1);
  std::ranges::fill(places, 0);
  for (int i = 0; i < rows * chosen; ++i) ++places[choices_[i].expert];
  std::partial_sum(places.begin(), places.end(), places.begin());
  for (int i = rows * chosen - 1; i >= 0; --i) {
    choice_pairs_[i] = --places[choices_[i].expert];
    pair_rows_[choice_pairs_[i]] = i / chosen;
  }
}

Tensor ExpertMixer::RunWave(const PackedExperts& layer, int first, int end, Tensor in) {
  const auto products_of = [&](const std::deque<PackedLinear>& layers) {
    products_.clear();
    for (int expert = first; expert < end; ++expert) {
      const int rows = first_pairs_[expert + 1] - first_pairs_[expert];
      if (rows > 0) products_.push_back({&layers[expert], rows});
    }
    return std::span(products_);
  };
  const int pairs = first_pairs_[end] - first_pairs_[first];
  const int width = layer.up[0].outputs();
  const int outputs = layer.down[0].outputs();
  WEFT_CHECK(width <= gated_.tensor().columns && outputs <= results_.tensor().columns);
  const Tensor gated = gated_.tensor().Rows(0, pairs).Columns(0, width);
  const Tensor results = results_.tensor().Rows(0, pairs).Columns(0, outputs);
  multiplier_.Multiply(products_of(layer.up), in,
                       std::span(pair_rows_).subspan(first_pairs_[first], pairs), gated,
                       Combine::kStore);
  multiplier_.Multiply(products_of(layer.down), gated, {}, results, Combine::kStore);
  return results;
}

void ExpertMixer::AddWave(Tensor results, int first_pair, int chosen, bool clears,
                          Tensor out) const {
  machine_.pool.ForEachRange(out.rows, RowsPerTask(out.columns), [&](int first, int end) {
    for (int row = first; row < end; ++row) {
      float* sums = RowOf(out, row);
      if (clears) std::fill_n(sums, out.columns, 0.0f);
      for (int i = row * chosen; i < (row + 1) * chosen; ++i) {
        const int pair = choice_pairs_[i] - first_pair;
        if (pair < 0 || pair >= results.rows) continue;
        machine_.kernels.add_weighted(choices_[i].weight, RowOf(results, pair), out.columns, sums);
      }
    }
  });
}

}  // namespace weft::cpu
