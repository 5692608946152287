#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "kernels/reference/reference.h"

namespace weft::reference {
namespace {

std::vector<double> Scores(Routing::Score kind, std::span<const float> logits) {
  const double largest = std::ranges::max(logits);
  double total = 0;
  for (const double logit : logits) total += std::exp(logit - largest);
  std::vector<double> scores;
  for (const double logit : logits) {
    scores.push_back(kind == Routing::Score::kSoftmax ? std::exp(logit - largest) / total
                                                      : 1 / (1 + std::exp(-logit)));
  }
  return scores;
}

// The indices of `ranks`, highest first.
std::vector<int> InOrder(std::span<const double> ranks) {
  std::vector<int> order(ranks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int index) { return ranks[index]; });
  return order;
}

// Ranks are compared in f32, where values that differ in double may tie.
float RankOf(float value) {
  return std::isnan(value) ? -std::numeric_limits<float>::infinity() : value;
}

std::vector<int> Choose(const Routing& routing, std::span<const double> ranks) {
  std::vector<int> experts = InOrder(ranks);
  if (routing.groups > 1) {
    const size_t size = ranks.size() / routing.groups;
    std::vector<double> group_ranks;
    for (int group = 0; group < routing.groups; ++group) {
      const std::span<const double> members = ranks.subspan(group * size, size);
      const std::vector<int> best = InOrder(members);
      group_ranks.push_back(RankOf(members[best[0]] + members[best[1]]));
    }
    const std::vector<int> groups = InOrder(group_ranks);
    for (const int dropped : std::span(groups).subspan(routing.chosen_groups)) {
      std::erase_if(experts, [&](int expert) { return expert / size == dropped; });
    }
  }
  experts.resize(routing.chosen);
  std::ranges::sort(experts);
  return experts;
}

}  // namespace

std::vector<ChosenExpert> Route(const Routing& routing, std::span<const float> logits) {
  const std::vector<double> scores = Scores(routing.score, logits);
  std::vector<double> ranks;
  for (size_t expert = 0; expert < logits.size(); ++expert) {
    const float bias = routing.biases.empty() ? 0 : routing.biases[expert];
    const auto score = static_cast<float>(scores[expert]);
    ranks.push_back(
        RankOf(routing.score == Routing::Score::kSoftmax ? logits[expert] : score + bias));
  }
  std::vector<ChosenExpert> chosen;
  double total = 1e-20;  // Every sigmoid may be 0.
  for (const int expert : Choose(routing, ranks)) {
    chosen.push_back({expert, scores[expert] * routing.gains[expert]});
    total += scores[expert];
  }
  for (ChosenExpert& one : chosen) one.weight /= routing.renormalizes ? total : 1;
  return chosen;
}

HostMatrix Experts(const ExpertWeights& weights, const HostMatrix& logits, const HostMatrix& in) {
  std::vector<HostMatrix> results;
  results.reserve(weights.up.size());
  for (size_t expert = 0; expert < weights.up.size(); ++expert) {
    results.push_back(Linear(weights.down[expert], Linear(weights.up[expert], in)));
  }
  HostMatrix out(in.rows, results[0].columns);
  for (int i = 0; i < out.rows; ++i) {
    for (const auto [expert, weight] : Route(weights.routing, logits[i])) {
      for (int n = 0; n < out.columns; ++n) out[i][n] += weight * results[expert][i][n];
    }
  }
  return out;
}

}  // namespace weft::reference
