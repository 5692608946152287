#include "runtime/model/inventory.h"

#include <algorithm>
#include <utility>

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

Id<ProjectionSpec> Inventory::Add(ProjectionSpec spec) {
  return Append(projections, std::move(spec));
}

Id<ExpertsSpec> Inventory::Add(ExpertsSpec spec) { return Append(experts, std::move(spec)); }

Id<NormSpec> Inventory::Add(NormSpec spec) { return Append(norms, std::move(spec)); }

Id<VectorSpec> Inventory::Add(VectorSpec spec) { return Append(vectors, std::move(spec)); }

Id<LookupSpec> Inventory::Add(LookupSpec spec) { return Append(lookups, std::move(spec)); }

Id<RotarySpec> Inventory::Add(const RotarySpec& spec) { return FindOrAppend(rotaries, spec); }

Id<ScratchSpec> Inventory::Add(const ScratchSpec& spec) { return FindOrAppend(scratch, spec); }

CachePlace Inventory::AddPages(const AttentionShape& shape, int window) {
  FindOrAppend(attention_shapes, shape);
  FindOrAppend(attention_windows, window);
  const auto fits = [&](const KvCacheShape& cache) {
    return cache.kv_heads == shape.kv_heads && cache.head_size == shape.head_size;
  };
  const size_t index = std::ranges::find_if(caches, fits) - caches.begin();
  if (index == caches.size()) {
    caches.push_back({.kv_heads = shape.kv_heads, .head_size = shape.head_size});
  }
  return {.cache = {index}, .layer = caches[index].layers++};
}

size_t Inventory::CacheBytesPerToken(DType dtype, bool int8) const {
  size_t bytes = 0;
  for (KvCacheShape cache : caches) {
    cache.dtype = dtype;
    cache.int8 = int8;
    bytes += cache.bytes_per_token();
  }
  return bytes;
}

}  // namespace weft
