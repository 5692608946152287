#include "runtime/model/layers/attention.h"

#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/model/pass.h"

namespace weft::layers {
namespace {

std::string Describe(const AttentionSpec& spec) {
  const auto [query_heads, kv_heads, head_size] = spec.shape;
  std::string text = absl::StrCat(query_heads, " query and ", kv_heads, " KV heads of ", head_size);
  if (spec.window > 0) absl::StrAppend(&text, ", a window of ", spec.window);
  return text;
}

}  // namespace

Branch Attention(Blueprint& model, const AttentionSpec& spec) {
  Inventory& inventory = model.inventory;
  const int hidden = model.config.hidden_size;
  const int queries = spec.shape.query_heads * spec.shape.head_size;
  const int keys = spec.shape.kv_heads * spec.shape.head_size;

  const Id qkv_matrix =
      inventory.Add(ProjectionSpec{hidden,
                                   {{spec.module + ".q_proj", queries, spec.qkv_biased},
                                    {spec.module + ".k_proj", keys, spec.qkv_biased},
                                    {spec.module + ".v_proj", keys, spec.qkv_biased}}});
  const Id output_matrix = inventory.Add(
      ProjectionSpec{queries, {{spec.module + "." + spec.output, hidden, spec.output_biased}}});
  std::optional<std::pair<Id<NormSpec>, Id<NormSpec>>> norms;
  if (spec.norms) norms = {inventory.Add(spec.norms->query), inventory.Add(spec.norms->key)};
  const Id rotary = inventory.Add(spec.rotary);
  const CachePlace pages = inventory.AddPages(spec.shape, spec.window);
  const Id qkv = inventory.Add(ScratchSpec{"queries, keys and values", queries + 2 * keys});
  const Id attended = inventory.Add(ScratchSpec{"attended values", queries});
  inventory.work_per_key += int64_t{2} * queries;
  inventory.facts.push_back({"attention", Describe(spec)});
  inventory.facts.push_back({"rotary", spec.rotary.description});

  const AttentionOptions plain{.layer = pages.layer,
                               .scale = 1 / std::sqrt(static_cast<float>(spec.shape.head_size)),
                               .window = spec.window};
  return [=](const Pass& pass, Tensor in, Tensor out, Combine combine) {
    AttentionOptions options = plain;
    if (norms) {
      options.query_norm = &pass[norms->first];
      options.key_norm = &pass[norms->second];
    }
    pass.Project(qkv_matrix, in, pass.Rows(qkv));
    pass.step().Attention(options, pass[rotary], pass[pages.cache], pass.Rows(qkv),
                          pass.Rows(attended));
    pass.Project(output_matrix, pass.Rows(attended), out, combine);
  };
}

}  // namespace weft::layers
