#include "kernels/cuda/attention/planner.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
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
constexpr BatchLimits kLimits{.tokens = 2048, .sequences = 256, .context = 128 << 10};

void Add(Batch& batch, int tokens, int length) {
  AddSequence(batch, std::vector<int32_t>(tokens), length - tokens,
              std::vector<int32_t>(CeilDiv(length, kPageTokens)));
}

// What the kernel relies on: a tile's parts cover its keys in order, are cut only where pieces end,
// hold one piece each after the first, and have partials of their own.
void ExpectSound(const Planner& planner, const Plan& plan, const Batch& batch, int group) {
  EXPECT_LE(plan.narrow.size() + plan.wide.size(), planner.most_items());
  EXPECT_LE(plan.pages.size(), planner.most_pages());
  std::map<std::pair<int, int>, std::vector<WorkItem>> tiles;
  for (const auto* items : {&plan.narrow, &plan.wide}) {
    for (const WorkItem& item : *items) tiles[{item.first_token, item.first_row}].push_back(item);
  }
  for (const WorkItem& item : plan.wide) EXPECT_EQ(item.parts, 1);

  size_t rows = 0;
  std::vector<int> partial_uses(planner.most_partials());
  for (auto& [place, parts] : tiles) {
    std::ranges::sort(parts, {}, &WorkItem::part);
    const WorkItem& tile = parts.front();
    ASSERT_EQ(std::ssize(parts), tile.parts);
    rows += tile.rows;
    int key = 0;
    for (const WorkItem& item : parts) {
      ASSERT_EQ(item.first_key, key);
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
  EXPECT_EQ(rows, batch.tokens.size() * group);
}

TEST(PlannerTest, RandomBatchesAreSound) {
  Random random(1);
  for (const AttentionShape& shape : {kLlama3, kGptJ, AttentionShape{71, 1, 64}}) {
    Planner planner(H100(), shape, kLimits);
    for (int trial = 0; trial < 20; ++trial) {
      Batch batch;
      for (int sequences = 1 + random.Below(12); sequences > 0; --sequences) {
        const int tokens = random.Below(2) == 0 ? 1 : 1 + random.Below(150);
        Add(batch, tokens, tokens + random.Below(1 << random.Below(17)));
      }
      ExpectSound(planner, planner.Make(batch), batch, shape.query_heads / shape.kv_heads);
    }
  }
}

TEST(PlannerTest, OneLongSequenceFillsTheChip) {
  for (const AttentionShape& shape : {kLlama3, kGptJ}) {
    Planner planner(H100(), shape, kLimits);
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
  Planner planner(H100(), kLlama3, kLimits);
  EXPECT_LE(sizeof(float) * PartialFloats(128) * kLlama3.kv_heads * planner.most_partials(),
            40 << 20);
  for (const int sequences : {10, kLimits.sequences}) {
    Batch batch;
    for (int s = 0; s < sequences; ++s) Add(batch, 1, kLimits.context);
    ExpectSound(planner, planner.Make(batch), batch, 4);
  }
}

}  // namespace
}  // namespace weft::cuda::attention
