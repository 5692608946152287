#include "runtime/model/cache_plan.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <utility>

namespace weft {
namespace {

// Layers that one cache could hold.
struct Group {
  PagesSpec spec;
  size_t layer_bytes = 0;  // Of a page.
  std::vector<size_t> layers;
};

// By window. The largest layers come first, so that the others fill the gaps.
using Groups = std::map<int, std::vector<Group>>;

size_t Aligned(size_t bytes) { return RoundUp(bytes, Placement::kAlignment); }

Groups GroupLayers(const Inventory& inventory, int context, CacheFormat format) {
  Groups by_window;
  for (size_t layer = 0; layer < inventory.paged_layers.size(); ++layer) {
    PagesSpec spec = inventory.paged_layers[layer];
    if (spec.window >= context) spec.window = 0;  // No page ever leaves it.
    std::vector<Group>& groups = by_window[spec.window];
    auto group = std::ranges::find(groups, spec, &Group::spec);
    if (group == groups.end()) {
      group = groups.insert(group, {spec, spec.CacheOf(1, format).bytes_per_token() * kPageTokens});
    }
    group->layers.push_back(layer);
  }
  for (auto& [window, groups] : by_window) {
    std::ranges::stable_sort(groups, std::greater(), &Group::layer_bytes);
  }
  return by_window;
}

// Each has room for any one layer, and for a cell of state.
std::set<size_t> PageSizes(const Groups& by_window, size_t cell_bytes) {
  size_t least = std::max(cell_bytes, Placement::kAlignment);
  for (const auto& [window, groups] : by_window) least = std::max(least, groups[0].layer_bytes);
  std::set<size_t> sizes;
  const auto add = [&](size_t bytes) {
    bytes = Aligned(std::max(bytes, least));
    sizes.insert(bytes);
    if (cell_bytes > 0) sizes.insert(RoundUp(bytes, cell_bytes));
  };
  add(least);
  for (const auto& [window, groups] : by_window) {
    size_t whole = 0;
    for (const Group& group : groups) {
      for (size_t layers = 1; layers <= group.layers.size(); ++layers) {
        add(layers * group.layer_bytes);
      }
      whole += Aligned(group.layers.size() * group.layer_bytes);
    }
    add(whole);
  }
  return sizes;
}

// Puts each layer into the first table of its window that has room for it.
void Place(const Group& group, std::vector<size_t>& filled, CachePlan& plan) {
  std::vector<int>& tables = plan.layout.tables;
  for (size_t table = 0, placed = 0; placed < group.layers.size(); ++table) {
    if (table == tables.size()) {
      tables.push_back(group.spec.window);
      filled.push_back(0);
    }
    const size_t room = (plan.page_bytes - filled[table]) / group.layer_bytes;
    const int layers = static_cast<int>(std::min(room, group.layers.size() - placed));
    if (tables[table] != group.spec.window || layers == 0) continue;
    for (int layer = 0; layer < layers; ++layer) {
      plan.places[group.layers[placed++]] = {plan.caches.size(), layer};
    }
    plan.caches.push_back(group.spec.CacheOf(layers, plan.format));
    plan.caches.back().placement = {.offset = filled[table], .table = static_cast<int>(table)};
    filled[table] += Aligned(layers * group.layer_bytes);
  }
}

CachePlan Pack(const Inventory& inventory, const Groups& by_window, CacheFormat format,
               size_t page_bytes) {
  CachePlan plan{.format = format, .layout = {.tables = {}}, .page_bytes = page_bytes};
  plan.places.resize(inventory.paged_layers.size());
  std::vector<size_t> filled;
  for (const auto& [window, groups] : by_window) {
    for (const Group& group : groups) Place(group, filled, plan);
  }
  // A prefix is known by its pages, even if no layer writes to them.
  if (plan.layout.tables.empty()) plan.layout.tables = {0};
  if (inventory.state_layers > 0) {
    plan.layout.state_pages = inventory.state_shape.StatePages(inventory.state_layers, page_bytes);
  }
  return plan;
}

// Waste counts alike in a short sequence and in the longest. A table is more for the host to keep
// and to upload at every step, so it must save a hundredth of both.
double CostOf(const CachePlan& plan, int context) {
  constexpr int kShortSequence = 1024;
  const auto bytes_at = [&](int length) {
    return static_cast<double>(plan.layout.PagesAt(length)) * static_cast<double>(plan.page_bytes);
  };
  return bytes_at(std::min(context, kShortSequence)) * bytes_at(context) *
         (1 + 0.02 * static_cast<double>(plan.layout.tables.size()));
}

}  // namespace

CachePlan PlanCache(const Inventory& inventory, int context, CacheFormat format) {
  const Groups by_window = GroupLayers(inventory, context, format);
  const size_t cell_bytes = inventory.state_layers > 0 ? inventory.state_shape.cell_bytes() : 0;
  CachePlan best;
  for (const size_t page_bytes : PageSizes(by_window, cell_bytes)) {
    CachePlan plan = Pack(inventory, by_window, format, page_bytes);
    if (best.page_bytes == 0 || CostOf(plan, context) < CostOf(best, context)) {
      best = std::move(plan);
    }
  }
  return best;
}

}  // namespace weft
