#include "kernels/cuda/attention/planner.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>
#include <vector>

#include "tests/support/random.h"
#include "tests/support/steps.h"

namespace weft::cuda::attention {
namespace {

DeviceInfo H100() {
  return {.capability = 90, .multiprocessors = 132, .shared_bytes_per_multiprocessor = 228 << 10};
}

constexpr AttentionShape kLlama3{32, 8, 128};
constexpr AttentionShape kGptJ{16, 16, 256};
constexpr AttentionShape kGemma4{32, 4, 512};
constexpr BatchLimits kLimits{.tokens = 2048, .sequences = 256, .context = 128 << 10};

void Add(Batch& batch, int tokens, int length) {
  AddSequence(batch, std::vector<int32_t>(tokens), length - tokens,
              std::vector<int32_t>(CeilDiv(length, kPageTokens)));
}

// What the kernel relies on: a tile's parts cover exactly the keys that its rows see, in order, are
// cut only where pieces end, hold one piece each after the first, and have partials of their own.
void ExpectSound(const Planner& planner, const Plan& plan, const Batch& batch, int group,
                 int window = 0) {
  EXPECT_LE(plan.narrow.size() + plan.wide.size(), planner.most_items());
  EXPECT_LE(plan.pages.size(), planner.most_pages());
  size_t rows = 0;
  for (const auto* items : {&plan.narrow, &plan.wide}) {
    std::map<std::pair<int, int>, std::vector<WorkItem>> tiles;
    for (const WorkItem& item : *items) tiles[{item.first_token, item.first_row}].push_back(item);
    std::vector<int> partial_uses(planner.most_partials());
    for (auto& [place, parts] : tiles) {
      std::ranges::sort(parts, {}, &WorkItem::part);
      const WorkItem& tile = parts.front();
      ASSERT_EQ(std::ssize(parts), tile.parts);
      rows += tile.rows;
      const int first_position = batch.positions[tile.first_token + tile.first_row / group];
      int key = window > 0 ? std::max(0, first_position + 1 - window) : 0;
      for (const WorkItem& item : parts) {
        ASSERT_EQ(item.first_key, key);
        ASSERT_LT(item.first_key, item.end_key);
        if (item.part > 0) {
          ASSERT_EQ(PieceEnd(key - 1), key);
          ASSERT_LE(item.end_key, PieceEnd(key));
        }
        key = item.end_key;
      }
      const int last_token = tile.first_token + (tile.first_row + tile.rows - 1) / group;
      EXPECT_EQ(key, batch.positions[last_token] + 1);
      for (int i = 0; tile.parts > 1 && i < tile.parts * tile.rows; ++i) {
        ASSERT_EQ(++partial_uses.at(tile.first_partial + i), 1);
      }
    }
  }
  EXPECT_EQ(rows, batch.tokens.size() * group);
}

// The keys of the busiest block, if each takes the next item when it is free.
int LongestBlock(const std::vector<WorkItem>& items, int kv_heads, int blocks) {
  std::vector<int> keys(blocks);
  for (const WorkItem& item : items) {
    for (int head = 0; head < kv_heads; ++head) {
      *std::ranges::min_element(keys) += item.end_key - item.first_key;
    }
  }
  return std::ranges::max(keys);
}

TEST(PlannerTest, RandomBatchesAreSound) {
  Random random(1);
  for (const AttentionShape& shape : {kLlama3, kGptJ, AttentionShape{71, 1, 64}, kGemma4}) {
    for (const int window : {0, 1, 700, 20000}) {
      Planner planner(H100(), shape, window, kLimits);
      for (int trial = 0; trial < 20; ++trial) {
        Batch batch;
        for (int sequences = 1 + random.Below(12); sequences > 0; --sequences) {
          const int tokens = random.Below(2) == 0 ? 1 : 1 + random.Below(150);
          Add(batch, tokens, tokens + random.Below(1 << random.Below(17)));
        }
        ExpectSound(planner, planner.Make(batch, /*narrow_only=*/trial % 4 == 0), batch,
                    shape.query_heads / shape.kv_heads, window);
      }
    }
  }
}

TEST(PlannerTest, PiecesTileTheKeys) {
  for (int first = 0; first < 2 * kLimits.context; first = PieceEnd(first)) {
    ASSERT_EQ(first % kTileKeys, 0);
    ASSERT_EQ(PieceEnd(PieceEnd(first) - 1), PieceEnd(first));
  }
}

TEST(PlannerTest, NothingOutsideAWindowIsPlannedOrLaunched) {
  Planner planner(H100(), kLlama3, 1024, kLimits);
  Batch batch;
  Add(batch, 1, 3000);
  // Keys 1,976 to 2,999 touch five pieces.
  EXPECT_EQ(planner.Make(batch).narrow.size(), 5);
  EXPECT_LE(planner.Blocks(TileKind::kNarrow, 1), 6 * kLlama3.kv_heads);
}

// Page p of table t has the number 1,000 t + p, and the windowed tables hold no page to spare.
TEST(PlannerTest, PagesAreThoseOfTheWindowInEveryTableThatCoversIt) {
  constexpr int kWindow = 100;
  constexpr BatchLimits kFew{.tokens = 40, .sequences = 2, .context = 4096};
  const std::vector<int> windows = {0, 50, kWindow, kWindow};
  Planner planner(H100(), kLlama3, kWindow, kFew, PrefillKernel::kMma, windows);
  ASSERT_EQ(planner.tables(), 3);
  for (int position = 2000; position < 2000 + kTileKeys; ++position) {
    Batch batch;
    for (const int tokens : {1, kFew.tokens - 1}) {
      std::vector<std::vector<int32_t>> pages(windows.size());
      std::vector<PageRun> runs;
      for (int table = 0; table < std::ssize(windows); ++table) {
        const int first = windows[table] > 0 ? (position + 1 - windows[table]) / kPageTokens : 0;
        pages[table].resize(CeilDiv(position + tokens, kPageTokens) - first);
        std::iota(pages[table].begin(), pages[table].end(), 1000 * table + first);
        runs.push_back({first, pages[table]});
      }
      AddSequenceWithTables(batch, std::vector<int32_t>(tokens), position, runs);
    }
    const Plan& plan = planner.Make(batch, /*narrow_only=*/true);
    ASSERT_LE(plan.pages.size(), planner.most_pages());
    const int oldest = (position + 1 - kWindow) / kPageTokens;
    for (const WorkItem& item : plan.narrow) {
      for (int key = item.first_key & -kTileKeys; key < item.end_key; key += kPageTokens) {
        const int page = key / kPageTokens;
        for (const int table : {0, 2, 3}) {
          ASSERT_EQ(plan.pages.at(item.first_page + 3 * page + planner.IndexOfTable(table)),
                    1000 * table + std::max(page, oldest));
        }
      }
    }
  }
  EXPECT_LT(planner.most_pages(), 100);
}

TEST(PlannerTest, LatentAttentionDividesALongContextWithinItsBudget) {
  for (const int heads : {16, 20, 128}) {
    Planner planner(H100(), {heads, 1, kLatentHeadSize}, 0, kLimits);
    EXPECT_LE(sizeof(float) * PartialFloats(512) * planner.most_partials(), 33 << 20);
    Batch batch;
    Add(batch, 1, kLimits.context);
    // The longest item comes first, and no piece can be divided.
    const WorkItem longest = planner.Make(batch).narrow.front();
    EXPECT_EQ(longest.end_key - longest.first_key, PieceKeys(kLimits.context - 1)) << heads;
    Add(batch, 700, 5000);
    const Plan& plan = planner.Make(batch);
    EXPECT_TRUE(plan.wide.empty());
    ExpectSound(planner, plan, batch, heads);
  }
}

TEST(PlannerTest, DeepPrefillFillsTheChip) {
  for (const auto& [kernel, places] :
       {std::pair{PrefillKernel::kMma, 264}, {PrefillKernel::kWgmma, 132}}) {
    Planner planner(H100(), kLlama3, 0, kLimits, kernel);
    for (const int tokens : {256, 384, 512, 2048}) {
      for (const int length : {32 << 10, 50000, 64 << 10, kLimits.context}) {
        SCOPED_TRACE(testing::Message() << tokens << " of " << length << " in " << places);
        Batch batch;
        Add(batch, tokens, length);
        const Plan& plan = planner.Make(batch);
        ExpectSound(planner, plan, batch, 4);
        EXPECT_EQ(planner.Blocks(TileKind::kWide, tokens), places);
        const double even = tokens / 32.0 * kLlama3.kv_heads * length / places;
        EXPECT_LE(LongestBlock(plan.wide, kLlama3.kv_heads, places), 1.2 * even);
      }
    }
  }
}

TEST(PlannerTest, OnlyDecodingStepsAppendInTheirItems) {
  Planner planner(H100(), kLlama3, 0, kLimits);
  Batch batch;
  Add(batch, 1, 3);
  Add(batch, 9, 1027);
  EXPECT_TRUE(planner.Make(batch).items_append);
  Add(batch, 9, 20);
  EXPECT_FALSE(planner.Make(batch).items_append);
  const Plan& plan = planner.Make(batch, /*narrow_only=*/true);
  EXPECT_TRUE(plan.items_append);
  EXPECT_TRUE(plan.wide.empty());
}

TEST(PlannerTest, OneLongSequenceFillsTheChip) {
  for (const AttentionShape& shape : {kLlama3, kGptJ}) {
    Planner planner(H100(), shape, 0, kLimits);
    for (const int tokens : {1, 4}) {
      for (const int length : {8192, 20000, kLimits.context}) {
        Batch batch;
        Add(batch, tokens, length);
        EXPECT_GE(planner.Make(batch).narrow.size() * shape.kv_heads, 132) << length;
        EXPECT_GE(planner.Blocks(TileKind::kNarrow, tokens), 132);
      }
    }
  }
}

TEST(PlannerTest, ScratchIsBoundedAtTheLimits) {
  const auto bytes = [](const Planner& planner) {
    return sizeof(float) * PartialFloats(128) * kLlama3.kv_heads * planner.most_partials();
  };
  EXPECT_LE(bytes(Planner(H100(), kLlama3, 8192, kLimits)), 40 << 20);
  Planner planner(H100(), kLlama3, 0, kLimits);
  EXPECT_LE(bytes(planner), 160 << 20);
  for (const int sequences : {10, kLimits.sequences}) {
    Batch batch;
    for (int s = 0; s < sequences; ++s) Add(batch, 1, kLimits.context);
    ExpectSound(planner, planner.Make(batch), batch, 4);
  }
}

}  // namespace
}  // namespace weft::cuda::attention
