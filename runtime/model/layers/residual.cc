#include "runtime/model/layers/residual.h"

#include <utility>

#include "runtime/model/pass.h"

namespace weft::layers {

void AddResidual(Blueprint& model, const NormSpec& norm, std::vector<Branch> branches) {
  const Id weights = model.inventory.Add(norm);
  const Id normed = model.inventory.Add(ScratchSpec{"normed", model.config.hidden_size});
  model.stages.emplace_back([=, branches = std::move(branches)](const Pass& pass, Tensor residual) {
    pass.step().Norm(pass[weights], residual, pass.Rows(normed), Combine::kStore);
    for (const Branch& branch : branches) branch(pass, pass.Rows(normed), residual, Combine::kAdd);
  });
}

NormSpec NoNorm(const Blueprint& model) {
  return {
      .kind = NormKind::kNone, .width = model.config.hidden_size, .scale = NormSpec::Scale::kOnes};
}

Branch ThenNorm(Blueprint& model, Branch branch, const NormSpec& norm) {
  const Id weights = model.inventory.Add(norm);
  const Id result = model.inventory.Add(
      ScratchSpec{"a branch's result", model.config.hidden_size, ScratchSpec::Kind::kFloats});
  return [=, branch = std::move(branch)](const Pass& pass, Tensor in, Tensor out, Combine combine) {
    branch(pass, in, pass.Rows(result), Combine::kStore);
    pass.step().Norm(pass[weights], pass.Rows(result), out, combine);
  };
}

}  // namespace weft::layers
