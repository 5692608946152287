#include "runtime/model/layers/latent_attention.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/model/pass.h"

namespace weft::layers {
namespace {

std::string Describe(const LatentAttentionSpec& spec) {
  const LatentShape& shape = spec.shape;
  return absl::StrCat(shape.heads, " heads with keys of ", shape.key_size, " + ", shape.rotated,
                      " and values of ", shape.value_size, ", from a latent of ", shape.latent);
}

// From the layer's input, or with a query rank from what q_a_proj gave, in f32.
Branch Queries(Blueprint& model, const LatentAttentionSpec& spec, int columns) {
  Inventory& inventory = model.inventory;
  if (spec.query_rank == 0) {
    const Id matrix = inventory.Add(
        ProjectionSpec{model.config.hidden_size, {{spec.module + ".q_proj", columns}}});
    return [=](const Pass& pass, Tensor in, Tensor out, Combine combine) {
      pass.Project(matrix, in, out, combine);
    };
  }
  const Id norm = inventory.Add(
      NormSpec{NormKind::kRms, spec.module + ".q_a_layernorm", spec.query_rank, spec.epsilon});
  const Id matrix =
      inventory.Add(ProjectionSpec{spec.query_rank, {{spec.module + ".q_b_proj", columns}}});
  const Id normed = inventory.Add(ScratchSpec{"compressed queries", spec.query_rank});
  return [=](const Pass& pass, Tensor in, Tensor out, Combine combine) {
    pass.step().Norm(pass[norm], in, pass.Rows(normed), Combine::kStore);
    pass.Project(matrix, pass.Rows(normed), out, combine);
  };
}

}  // namespace

Branch LatentAttention(Blueprint& model, const LatentAttentionSpec& spec) {
  Inventory& inventory = model.inventory;
  const int hidden = model.config.hidden_size;
  const LatentShape& shape = spec.shape;
  const int cached = shape.latent + shape.rotated;
  const int rank = spec.query_rank;
  const int query_columns = shape.heads * (shape.key_size + shape.rotated);
  const int values = shape.heads * shape.value_size;

  ProjectionSpec compression{hidden, {{spec.module + ".kv_a_proj_with_mqa", cached, spec.biased}}};
  if (rank > 0) compression.parts.push_back({spec.module + ".q_a_proj", rank, spec.biased});
  const Id compression_matrix = inventory.Add(std::move(compression));
  const Branch make_queries = Queries(model, spec, query_columns);
  const Id output_matrix =
      inventory.Add(ProjectionSpec{values, {{spec.module + ".o_proj", hidden, spec.biased}}});
  const Id weights = inventory.Add(LatentSpec{spec.module, shape, spec.epsilon, spec.scale});
  const CachePlace pages = inventory.AddLatentPages(shape);
  const Id rotary = inventory.Add(spec.rotary);
  const Id compressed =
      inventory.Add(ScratchSpec{"latents", cached + rank, ScratchSpec::Kind::kFloats});
  const Id queries = inventory.Add(ScratchSpec{"queries", query_columns});
  const Id attended = inventory.Add(ScratchSpec{"attended values", values});
  inventory.work_per_key += int64_t{shape.heads} * (cached + shape.latent);
  inventory.facts.push_back({"attention", Describe(spec)});
  inventory.facts.push_back({"rotary", spec.rotary.description});

  return [=](const Pass& pass, Tensor in, Tensor out, Combine combine) {
    const Tensor rows = pass.Rows(compressed);
    pass.Project(compression_matrix, in, rows);
    make_queries(pass, rank > 0 ? rows.Columns(cached, rank) : in, pass.Rows(queries),
                 Combine::kStore);
    pass.step().LatentAttention(pass[weights], pass[rotary], *pass[pages].cache, pass[pages].layer,
                                pass.Rows(queries), rows.Columns(0, cached), pass.Rows(attended));
    pass.Project(output_matrix, pass.Rows(attended), out, combine);
  };
}

}  // namespace weft::layers
