#include "runtime/model/inventory.h"

#include <algorithm>
#include <utility>

#include "kernels/check.h"

namespace weft {
namespace {

template <typename Spec>
Id<Spec> Append(std::vector<Spec>& list, Spec spec) {
  list.push_back(std::move(spec));
  return {list.size() - 1};
}

template <typename Spec>
Id<Spec> FindOrAppend(std::vector<Spec>& list, const Spec& spec) {
  const size_t index = std::ranges::find(list, spec) - list.begin();
  return index < list.size() ? Id<Spec>{index} : Append(list, spec);
}

}  // namespace

KvCacheShape PagesSpec::CacheOf(int layers, CacheFormat format) const {
  return {.layers = layers,
          .kv_heads = kv_heads,
          .head_size = head_size,
          .dtype = format.dtype,
          .int8 = format.int8,
          .rotated = rotated};
}

Id<ProjectionSpec> Inventory::Add(ProjectionSpec spec) {
  return Append(projections, std::move(spec));
}

Id<ExpertsSpec> Inventory::Add(ExpertsSpec spec) { return Append(experts, std::move(spec)); }

Id<LatentSpec> Inventory::Add(LatentSpec spec) { return Append(latents, std::move(spec)); }

Id<DeltaSpec> Inventory::Add(DeltaSpec spec) { return Append(deltas, std::move(spec)); }

Id<NormSpec> Inventory::Add(NormSpec spec) { return Append(norms, std::move(spec)); }

Id<VectorSpec> Inventory::Add(VectorSpec spec) { return Append(vectors, std::move(spec)); }

Id<LookupSpec> Inventory::Add(LookupSpec spec) { return Append(lookups, std::move(spec)); }

Id<RotarySpec> Inventory::Add(const RotarySpec& spec) { return FindOrAppend(rotaries, spec); }

Id<ScratchSpec> Inventory::Add(const ScratchSpec& spec) { return FindOrAppend(scratch, spec); }

CachePlace Inventory::AddPages(const AttentionShape& shape, int window) {
  FindOrAppend(attention_shapes, shape);
  FindOrAppend(attention_windows, window);
  return Append(paged_layers,
                {.kv_heads = shape.kv_heads, .head_size = shape.head_size, .window = window});
}

CachePlace Inventory::AddLatentPages(const LatentShape& shape) {
  FindOrAppend(latent_shapes, shape);
  FindOrAppend(attention_windows, 0);
  return Append(paged_layers, {.kv_heads = 1, .head_size = shape.latent, .rotated = shape.rotated});
}

int Inventory::AddState(const DeltaShape& shape) {
  WEFT_CHECK(state_layers == 0 || shape == state_shape);
  state_shape = shape;
  return state_layers++;
}

size_t Inventory::CacheBytesPerToken(DType dtype, bool int8) const {
  size_t bytes = 0;
  for (const PagesSpec& spec : paged_layers)
    bytes += spec.CacheOf(1, {dtype, int8}).bytes_per_token();
  return bytes;
}

}  // namespace weft
