#include "kernels/cuda/experts/packed_experts.h"

#include "kernels/check.h"

namespace weft::cuda {
namespace {

RoutingView SettingsOf(const ExpertWeights& weights) {
  const Routing& routing = weights.routing;
  const int experts = static_cast<int>(weights.up.size());
  WEFT_CHECK(experts <= Routing::kMostExperts && std::ssize(weights.down) == experts);
  WEFT_CHECK(std::ssize(routing.gains) == experts);
  WEFT_CHECK(routing.biases.empty() || std::ssize(routing.biases) == experts);
  WEFT_CHECK(routing.chosen_groups > 0 && routing.chosen_groups <= routing.groups);
  const int group_size = experts / routing.groups;
  WEFT_CHECK(experts % routing.groups == 0 && (routing.groups == 1 || group_size >= 2));
  WEFT_CHECK(routing.chosen > 0 && routing.chosen <= Routing::kMostChosen &&
             routing.chosen <= routing.chosen_groups * group_size);
  return {routing.score,        experts,        routing.chosen,
          routing.renormalizes, routing.groups, routing.chosen_groups};
}

}  // namespace

PackedExperts::PackedExperts(Context& context, const ExpertWeights& weights, DType dtype)
    : routing_(SettingsOf(weights)),
      up_(context, weights.up, routing_.chosen, dtype),
      down_(context, weights.down, routing_.chosen, dtype),
      biases_(Memory::CopyOf(context, weights.routing.biases, "weights")),
      gains_(Memory::CopyOf(context, weights.routing.gains, "weights")) {
  WEFT_CHECK(up_.outputs() == down_.inputs());
  routing_.biases = biases_.as<float>();
  routing_.gains = gains_.as<float>();
}

}  // namespace weft::cuda
