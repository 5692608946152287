#include "runtime/model/adapter_weights.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/peft.h"
#include "runtime/checkpoint/tensor_reader.h"

namespace weft {
namespace {

// A GGUF file has a DeltaNet's value heads in another order than peft saw them in.
bool IsReordered(const std::string& module, const Inventory& inventory) {
  return std::ranges::any_of(inventory.deltas, [&](const DeltaSpec& delta) {
    return delta.alternates_key_heads && delta.shape.value_heads != delta.shape.key_heads &&
           module.starts_with(delta.module + ".");
  });
}

bool IsUnused(const std::string& module, const Inventory& inventory) {
  return std::ranges::any_of(inventory.unused_prefixes, [&](const std::string& prefix) {
    return (module + ".").starts_with(prefix);
  });
}

absl::StatusOr<LowRankTerm> ReadTerm(const PeftModule& module, const LinearSpec& part,
                                     TensorReader& reader) {
  LowRankTerm term{part.selection.OutputsFrom(part.outputs), module.rank, module.scale};
  WEFT_ASSIGN_OR_RETURN(term.down, reader.ReadFloats(*module.down));
  WEFT_ASSIGN_OR_RETURN(term.up, reader.ReadFloats(*module.up));
  SelectRows(part.selection, part.outputs, term.up);
  reader.AddToDigest(part.module, std::as_bytes(std::span(&module.scale, 1)));
  return term;
}

}  // namespace

absl::Status CheckAdapterFits(const PeftAdapter& adapter, const Inventory& inventory) {
  std::map<std::string, std::pair<int64_t, int64_t>> shapes;
  for (const ProjectionSpec& projection : inventory.projections) {
    for (const LinearSpec& part : projection.parts) {
      shapes[part.module] = {projection.inputs, part.outputs};
    }
  }
  size_t used = 0;
  for (const auto& [name, module] : adapter.modules) {
    const auto found = shapes.find(name);
    if (found == shapes.end() && IsUnused(name, inventory)) continue;
    if (found == shapes.end()) {
      return module.down->Error(
          "is for a layer that this model lacks, or for one that takes no adapter: the embedding, "
          "the head, an expert or kv_b_proj");
    }
    if (IsReordered(name, inventory)) {
      return module.down->Error("is for a DeltaNet, whose heads a GGUF file has in another order");
    }
    const auto [inputs, outputs] = found->second;
    if (module.down->shape[1] != inputs || module.up->shape[0] != outputs) {
      return module.down->Error(absl::StrCat("is for a layer from ", module.down->shape[1], " to ",
                                             module.up->shape[0],
                                             " channels, but this model's is from ", inputs, " to ",
                                             outputs, "; the adapter is for another model"));
    }
    ++used;
  }
  if (used > 0) return absl::OkStatus();
  return absl::InvalidArgumentError(adapter.file->path() + ": it adapts no layer");
}

absl::StatusOr<ReadAdapter> ReadAdapterWeights(const PeftAdapter& adapter,
                                               std::span<const AdapterSite> sites) {
  TensorReader reader(/*threads=*/1);  // The others may be generating.
  AdapterWeights weights{adapter.dtype};
  for (const AdapterSite& site : sites) {
    std::vector<LowRankTerm>& terms = weights.sites.emplace_back();
    for (const LinearSpec& part : site.parts) {
      terms.push_back({.outputs = part.selection.OutputsFrom(part.outputs)});
      const auto module = adapter.modules.find(part.module);
      if (module == adapter.modules.end()) continue;
      WEFT_ASSIGN_OR_RETURN(terms.back(), ReadTerm(module->second, part, reader));
    }
    if (std::ranges::max_element(terms, {}, &LowRankTerm::rank)->rank == 0) terms.clear();
  }
  return ReadAdapter{std::move(weights), reader.digest()};
}

}  // namespace weft
