#include "runtime/model/layers/attention.h"

#include <cmath>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "runtime/model/pass.h"

namespace weft::layers {
namespace {

// Nine digits tell any two floats apart, as the digest needs.
std::string Describe(const AttentionSpec& spec) {
  const auto [query_heads, kv_heads, head_size] = spec.shape;
  std::string text = absl::StrCat(query_heads, " query and ", kv_heads, " KV heads of ", head_size);
  if (spec.window > 0) absl::StrAppend(&text, ", a window of ", spec.window);
  if (spec.scale) absl::StrAppendFormat(&text, ", scores times %.9g", *spec.scale);
  if (spec.softcap != 0) absl::StrAppendFormat(&text, ", a softcap of %.9g", spec.softcap);
  if (spec.has_sinks) text += ", sinks";
  if (spec.projections == Projections::kGated) text += ", a gate on the result";
  if (spec.projections == Projections::kKeysAsValues) text += ", keys as values";
  if (spec.projections == Projections::kQueriesOnly) text += ", an earlier layer's keys and values";
  return text;
}

// Of a q_proj with gates: the queries start at channel 0, and the gates at the head's size.
LinearSpec HalfOfEachHead(const AttentionSpec& spec, int first) {
  const auto [heads, kv_heads, size] = spec.shape;
  return {spec.module + ".q_proj", 2 * heads * size, spec.qkv_biased, {heads, {{first, size}}}};
}

std::vector<LinearSpec> PartsOf(const AttentionSpec& spec) {
  const auto part = [&](const char* name, int heads) {
    return LinearSpec{spec.module + "." + name, heads * spec.shape.head_size, spec.qkv_biased};
  };
  const int kv_heads = spec.shape.kv_heads;
  if (spec.projections == Projections::kFused) {
    return {part("qkv_proj", spec.shape.query_heads + 2 * kv_heads)};
  }
  const LinearSpec queries = spec.projections == Projections::kGated
                                 ? HalfOfEachHead(spec, 0)
                                 : part("q_proj", spec.shape.query_heads);
  if (spec.projections == Projections::kQueriesOnly) return {queries};
  const bool has_own_values = spec.projections != Projections::kKeysAsValues;
  return {queries, part("k_proj", kv_heads), part(has_own_values ? "v_proj" : "k_proj", kv_heads)};
}

// Null if the layer has no such thing.
template <typename Spec>
const auto* Find(const Pass& pass, const std::optional<Id<Spec>>& id) {
  return id ? &pass[*id] : nullptr;
}

}  // namespace

Branch Attention(Blueprint& model, const AttentionSpec& spec) {
  return Attention(model, spec, model.inventory.AddPages(spec.shape, spec.window));
}

Branch Attention(Blueprint& model, const AttentionSpec& spec, CachePlace pages) {
  Inventory& inventory = model.inventory;
  const int hidden = model.config.hidden_size;
  const bool appends = spec.projections != Projections::kQueriesOnly;
  const int queries = spec.shape.query_heads * spec.shape.head_size;
  const int keys = appends ? spec.shape.kv_heads * spec.shape.head_size : 0;

  const Id qkv_matrix = inventory.Add(ProjectionSpec{hidden, PartsOf(spec)});
  std::optional<Id<ProjectionSpec>> gate_matrix;
  if (spec.projections == Projections::kGated) {
    gate_matrix = inventory.Add(
        ProjectionSpec{hidden, {HalfOfEachHead(spec, spec.shape.head_size)}, Activation::kSigmoid});
  }
  const Id output_matrix = inventory.Add(
      ProjectionSpec{.inputs = queries,
                     .parts = {{spec.module + "." + spec.output, hidden, spec.output_biased}},
                     .gain = spec.gain});
  std::optional<Id<NormSpec>> query_norm, key_norm, value_norm;
  if (spec.norms) {
    query_norm = inventory.Add(spec.norms->query);
    if (appends) key_norm = inventory.Add(spec.norms->key);
    if (appends && spec.norms->value) value_norm = inventory.Add(*spec.norms->value);
  }
  std::optional<Id<VectorSpec>> sinks;
  if (spec.has_sinks) {
    sinks = inventory.Add(VectorSpec{spec.module + ".sinks", spec.shape.query_heads});
  }
  const Id rotary = inventory.Add(spec.rotary);
  const Id qkv = inventory.Add(ScratchSpec{"queries, keys and values", queries + 2 * keys});
  const Id attended = inventory.Add(ScratchSpec{"attended values", queries});
  inventory.work_per_key += int64_t{2} * queries;
  inventory.facts.push_back({"attention", Describe(spec)});
  inventory.facts.push_back({"rotary", spec.rotary.description});

  const AttentionOptions plain{
      .scale = spec.scale.value_or(1 / std::sqrt(static_cast<float>(spec.shape.head_size))),
      .window = spec.window,
      .softcap = spec.softcap,
      .appends = appends};
  return [=](const Pass& pass, Tensor in, Tensor out, Combine combine) {
    AttentionOptions options = plain;
    options.layer = pass[pages].layer;
    options.query_norm = Find(pass, query_norm);
    options.key_norm = Find(pass, key_norm);
    options.value_norm = Find(pass, value_norm);
    options.sinks = Find(pass, sinks);
    pass.Project(qkv_matrix, in, pass.Rows(qkv));
    pass.step().Attention(options, pass[rotary], *pass[pages].cache, pass.Rows(qkv),
                          pass.Rows(attended));
    if (gate_matrix) pass.Project(*gate_matrix, in, pass.Rows(attended), Combine::kMultiply);
    pass.Project(output_matrix, pass.Rows(attended), out, combine);
  };
}

}  // namespace weft::layers
