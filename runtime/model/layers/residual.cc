#include "runtime/model/layers/residual.h"

#include <utility>

#include "runtime/model/pass.h"

namespace weft::layers {
namespace {

// The branch leaves its result in the rows of that purpose.
Branch NormOf(Blueprint& model, Branch branch, const NormSpec& norm, const char* purpose) {
  const Id weights = model.inventory.Add(norm);
  const Id result = model.inventory.Add(
      ScratchSpec{purpose, model.config.hidden_size, ScratchSpec::Kind::kFloats});
  return [=, branch = std::move(branch)](const Pass& pass, Tensor in, Tensor out, Combine combine) {
    branch(pass, in, pass.Rows(result), Combine::kStore);
    pass.step().Norm(pass[weights], pass.Rows(result), out, combine);
  };
}

}  // namespace

NormedBranch AfterNorm(Blueprint& model, const NormSpec& norm, Branch branch) {
  const Id weights = model.inventory.Add(norm);
  const Id normed = model.inventory.Add(ScratchSpec{"normed", model.config.hidden_size});
  return {
      [=, branch = std::move(branch)](const Pass& pass, Tensor in, Tensor out, Combine combine) {
        pass.step().Norm(pass[weights], in, pass.Rows(normed), Combine::kStore);
        branch(pass, pass.Rows(normed), out, combine);
      }};
}

NormSpec NoNorm(const Blueprint& model) {
  return {
      .kind = NormKind::kNone, .width = model.config.hidden_size, .scale = NormSpec::Scale::kOnes};
}

Branch Sum(std::vector<Branch> branches) {
  return
      [branches = std::move(branches)](const Pass& pass, Tensor in, Tensor out, Combine combine) {
        for (const Branch& branch : branches) {
          branch(pass, in, out, std::exchange(combine, Combine::kAdd));
        }
      };
}

Branch ThenNorm(Blueprint& model, Branch branch, const NormSpec& norm) {
  return NormOf(model, std::move(branch), norm, "a branch's result");
}

NormedBranch ThenNorm(Blueprint& model, NormedBranch branch, const NormSpec& norm) {
  return {ThenNorm(model, std::move(branch.run), norm)};
}

NormedBranch NormOfSum(Blueprint& model, NormedBranch first, NormedBranch second,
                       const NormSpec& norm) {
  return {
      NormOf(model, Sum({std::move(first.run), std::move(second.run)}), norm, "a sum of branches")};
}

void AddResidual(Blueprint& model, NormedBranch branch) {
  model.stages.emplace_back([branch = std::move(branch)](const Pass& pass, Tensor residual) {
    branch.run(pass, residual, residual, Combine::kAdd);
  });
}

void AddResidual(Blueprint& model, const NormSpec& norm, Branch branch) {
  AddResidual(model, AfterNorm(model, norm, std::move(branch)));
}

void AddScaling(Blueprint& model, const std::string& tensor) {
  const Id factor = model.inventory.Add(NormSpec{.kind = NormKind::kNone,
                                                 .module = tensor,
                                                 .width = model.config.hidden_size,
                                                 .scale = NormSpec::Scale::kNumber});
  model.stages.emplace_back([=](const Pass& pass, Tensor residual) {
    pass.step().Norm(pass[factor], residual, residual, Combine::kStore);
  });
}

}  // namespace weft::layers
