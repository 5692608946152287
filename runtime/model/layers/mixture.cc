#include "runtime/model/layers/mixture.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/model/pass.h"

namespace weft::layers {
namespace {

Id<ScratchSpec> AddLogits(Blueprint& model, const MixtureSpec& spec) {
  return model.inventory.Add(
      ScratchSpec{"a router's logits", spec.experts.experts, ScratchSpec::Kind::kFloats});
}

// Gives the logits. A small error in them changes the choice, so its matrix is never quantized.
Branch Router(Blueprint& model, const MixtureSpec& spec) {
  const Id matrix = model.inventory.Add(
      ProjectionSpec{.inputs = model.config.hidden_size,
                     .parts = {{spec.router, spec.experts.experts, spec.router_biased}},
                     .keeps_floats = true});
  return [=](const Pass& pass, Tensor in, Tensor out, Combine combine) {
    pass.Project(matrix, in, out, combine);
  };
}

// Follows the logits that the router has left.
Branch Experts(Blueprint& model, const MixtureSpec& mixture) {
  ExpertsSpec spec = mixture.experts;
  spec.inputs = model.config.hidden_size;
  spec.routing.gains.assign(spec.experts, mixture.gain);
  const std::string each =
      absl::StrCat(spec.width, " wide, ", std::string(NameOf(spec.activation)));
  model.inventory.facts.push_back(
      spec.numbered ? ModelFact{"experts", absl::StrCat(spec.routing.chosen, " of ", spec.experts,
                                                        " for each token, ", each)}
                    : ModelFact{"shared expert", each});
  const Id experts = model.inventory.Add(std::move(spec));
  const Id logits = AddLogits(model, mixture);
  return [=](const Pass& pass, Tensor in, Tensor out, Combine combine) {
    pass.step().Experts(pass[experts], pass.Rows(logits), in, out, combine);
  };
}

Branch InTurn(Branch router, Id<ScratchSpec> logits, Branch experts) {
  return [router = std::move(router), logits, experts = std::move(experts)](
             const Pass& pass, Tensor in, Tensor out, Combine combine) {
    router(pass, in, pass.Rows(logits), Combine::kStore);
    experts(pass, in, out, combine);
  };
}

}  // namespace

Branch Mixture(Blueprint& model, const MixtureSpec& spec) {
  Branch router = Router(model, spec);
  Branch experts = Experts(model, spec);
  return InTurn(std::move(router), AddLogits(model, spec), std::move(experts));
}

// A mixture of one expert, whose weight is a sigmoid that is not renormalized.
Branch WeightedMlp(Blueprint& model, const std::string& gate, const std::string& module,
                   int width) {
  const Routing routing{.score = Routing::Score::kSigmoid, .chosen = 1, .renormalizes = false};
  return Mixture(
      model,
      {.router = gate,
       .experts = {
           .module = module, .numbered = false, .experts = 1, .width = width, .routing = routing}});
}

NormedBranch MixtureAfterNorms(Blueprint& model, const MixtureSpec& spec,
                               const NormSpec& router_norm, const NormSpec& experts_norm) {
  NormedBranch router = AfterNorm(model, router_norm, Router(model, spec));
  NormedBranch experts = AfterNorm(model, experts_norm, Experts(model, spec));
  return {InTurn(std::move(router.run), AddLogits(model, spec), std::move(experts.run))};
}

}  // namespace weft::layers
