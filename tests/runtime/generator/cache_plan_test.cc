#include "runtime/model/cache_plan.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>
#include <vector>

#include "runtime/model/families/families.h"
#include "tests/support/random.h"

namespace weft {
namespace {

using testing::ElementsAre;

Inventory LayersWith(const std::vector<int>& windows) {
  Inventory inventory;
  for (const int window : windows) inventory.AddPages({8, 2, 64}, window);
  return inventory;
}

TEST(CachePlanTest, APlainModelHasOneTableAndNoWaste) {
  Inventory inventory = LayersWith({0, 0, 0});
  inventory.AddPages({8, 1, 128}, 0);
  for (const bool int8 : {false, true}) {
    const CachePlan plan = PlanCache(inventory, 4096, {.int8 = int8});
    EXPECT_THAT(plan.layout.tables, ElementsAre(0));
    EXPECT_FALSE(plan.shares_pages());
    EXPECT_EQ(plan.page_bytes, inventory.CacheBytesPerToken(DType::kF16, int8) * kPageTokens);
  }
}

TEST(CachePlanTest, OnlyAWindowShorterThanTheContextGetsATable) {
  EXPECT_THAT(PlanCache(LayersWith({512, 0}), 513, {}).layout.tables, ElementsAre(0, 512));
  EXPECT_THAT(PlanCache(LayersWith({512, 0}), 512, {}).layout.tables, ElementsAre(0));
  EXPECT_THAT(PlanCache(LayersWith({512, 512}), 4096, {}).layout.tables, ElementsAre(512));
}

Inventory RandomLayers(Random& random) {
  Inventory inventory;
  const DeltaShape delta = {1, 1 + random.Below(4), 32 << random.Below(3), 32};
  for (int layers = 1 + random.Below(40); layers > 0; --layers) {
    const int kind = random.Below(8);
    if (kind == 0) {
      inventory.AddState(delta);
    } else if (kind == 1) {
      inventory.AddLatentPages({.heads = 2, .latent = 512, .rotated = 64});
    } else {
      inventory.AddPages({4, 1 + random.Below(2), 48 << random.Below(2)}, 100 * random.Below(3));
    }
  }
  return inventory;
}

TEST(CachePlanTest, EveryLayerHasBytesOfItsOwnInATableThatKeepsWhatItSees) {
  Random random(1);
  for (int round = 0; round < 100; ++round) {
    const Inventory inventory = RandomLayers(random);
    const CachePlan plan = PlanCache(inventory, 1 + random.Below(400), {.int8 = round % 2 == 0});
    EXPECT_EQ(plan.page_bytes % Placement::kAlignment, 0);

    std::vector<size_t> filled(plan.layout.tables.size());
    for (const KvCacheShape& cache : plan.caches) {
      const Placement& placement = cache.placement;
      EXPECT_EQ(placement.offset % Placement::kAlignment, 0);
      EXPECT_GE(placement.offset, filled.at(placement.table));
      filled[placement.table] = placement.offset + cache.bytes_per_token() * kPageTokens;
      EXPECT_LE(filled[placement.table], plan.page_bytes);
    }

    std::set<std::pair<size_t, int>> taken;
    for (const PagesSpec& spec : inventory.paged_layers) {
      const auto [index, layer] = plan.places.at(taken.size());
      ASSERT_TRUE(taken.emplace(index, layer).second);
      const KvCacheShape& cache = plan.caches.at(index);
      EXPECT_LT(layer, cache.layers);
      EXPECT_EQ(spec, (PagesSpec{cache.kv_heads, cache.head_size, cache.rotated, spec.window}));
      EXPECT_THAT(plan.layout.tables[cache.placement.table], testing::AnyOf(0, spec.window));
    }

    if (inventory.state_layers == 0) continue;
    const DeltaShape& state = inventory.state_shape;
    EXPECT_GE(plan.page_bytes / state.cell_bytes() * plan.layout.state_pages,
              inventory.state_layers * state.cells());
  }
}

// With no pages, and so no waste.
double BytesNeeded(const Inventory& inventory, int length, CacheFormat format) {
  double bytes = 0;
  for (const PagesSpec& spec : inventory.paged_layers) {
    const int tokens = spec.window == 0 ? length : std::min(length, spec.window);
    bytes += 1.0 * tokens * spec.CacheOf(1, format).bytes_per_token();
  }
  const DeltaShape& state = inventory.state_shape;
  if (inventory.state_layers == 0) return bytes;
  return bytes + 1.0 * inventory.state_layers * state.cells() * state.cell_bytes();
}

TEST(CachePlanTest, FullSizeModelsWasteLittleInFewTables) {
  for (const auto& folder : std::filesystem::directory_iterator("tests/fixtures/full-size")) {
    const Blueprint model = ReadBlueprint(folder).value();
    for (const CacheFormat format : {CacheFormat{}, CacheFormat{.int8 = true}}) {
      const CachePlan plan = PlanCache(model.inventory, model.config.context, format);
      EXPECT_LE(plan.layout.tables.size(), 32) << folder;
      for (const int length : {1024, model.config.context}) {
        EXPECT_LE(1.0 * plan.layout.PagesAt(length) * plan.page_bytes,
                  1.25 * BytesNeeded(model.inventory, length, format))
            << folder << " at " << length;
      }
    }
  }
}

}  // namespace
}  // namespace weft
