#include "kernels/cpu/routing.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "kernels/check.h"

namespace weft::cpu {
namespace {

// Keeps the sum of the chosen scores from 0, which every sigmoid may be.
constexpr float kLeastTotal = 1e-20f;

float RankOf(float value) {
  return std::isnan(value) ? -std::numeric_limits<float>::infinity() : value;
}

// Moves the `count` indices with the highest ranks to the front, and gives them.
std::span<int> Best(std::span<int> indices, int count, const float* ranks) {
  std::ranges::partial_sort(indices, indices.begin() + count, [ranks](int a, int b) {
    return ranks[a] != ranks[b] ? ranks[a] > ranks[b] : a < b;
  });
  return indices.first(count);
}

// Keeps those of `experts` whose group stays.
std::span<int> InBestGroups(const Routing& routing, std::span<int> experts, const float* ranks) {
  const size_t size = experts.size() / routing.groups;
  float group_ranks[Routing::kMostExperts / 2];
  int groups[Routing::kMostExperts / 2];
  for (int group = 0; group < routing.groups; ++group) {
    const std::span<const int> best = Best(experts.subspan(group * size, size), 2, ranks);
    group_ranks[group] = RankOf(ranks[best[0]] + ranks[best[1]]);
    groups[group] = group;
  }
  size_t kept = 0;
  for (const int group :
       Best(std::span(groups, routing.groups), routing.chosen_groups, group_ranks)) {
    std::iota(&experts[kept], &experts[kept] + size, group * size);
    kept += size;
  }
  return experts.first(kept);
}

}  // namespace

void CheckRouting(const Routing& routing, int experts) {
  WEFT_CHECK(experts <= Routing::kMostExperts && routing.gains.size() == experts);
  WEFT_CHECK(routing.biases.empty() || routing.biases.size() == experts);
  WEFT_CHECK(routing.chosen_groups >= 1 && routing.chosen_groups <= routing.groups);
  WEFT_CHECK(experts % routing.groups == 0);
  WEFT_CHECK(routing.groups == 1 || experts >= 2 * routing.groups);
  WEFT_CHECK(routing.chosen >= 1 && routing.chosen <= Routing::kMostChosen);
  WEFT_CHECK(routing.chosen <= experts / routing.groups * routing.chosen_groups);
}

void Route(const Kernels& kernels, const Routing& routing, std::span<const float> logits,
           std::span<Choice> choices) {
  const int count = static_cast<int>(logits.size());
  float scores[Routing::kMostExperts];
  float ranks[Routing::kMostExperts];
  int indices[Routing::kMostExperts];
  kernels.score(routing.score, logits.data(), count, scores);
  for (int expert = 0; expert < count; ++expert) {
    const float bias = routing.biases.empty() ? 0 : routing.biases[expert];
    ranks[expert] =
        RankOf(routing.score == Routing::Score::kSoftmax ? logits[expert] : scores[expert] + bias);
    indices[expert] = expert;
  }
  std::span<int> experts(indices, count);
  if (routing.groups > 1) experts = InBestGroups(routing, experts, ranks);
  experts = Best(experts, routing.chosen, ranks);
  std::ranges::sort(experts);

  float total = kLeastTotal;
  for (const int expert : experts) total += scores[expert];
  std::ranges::transform(experts, choices.begin(), [&](int expert) {
    const float score = routing.renormalizes ? scores[expert] / total : scores[expert];
    return Choice{expert, score * routing.gains[expert]};
  });
}

}  // namespace weft::cpu
