#include "kernels/cuda/attention/planner.h"

#include <algorithm>
#include <functional>

#include "kernels/check.h"

namespace weft::cuda::attention {
namespace {

constexpr int kNarrowRows = Tiling{TileKind::kNarrow, 0}.rows();

// Partials for all key/value heads together: 36 MB at a head size of 128.
constexpr int kPartialBudget = 1 << 16;

int CountPieces(int first_key, int end_key) {
  int pieces = 0;
  for (int key = first_key; key < end_key; key = PieceEnd(key)) ++pieces;
  return pieces;
}

int PartsOf(const WorkItem& tile, int walked_keys) {
  return 1 + CountPieces(walked_keys, tile.end_key);
}

void SortLongestFirst(std::vector<WorkItem>& items) {
  std::ranges::sort(items, std::greater(),
                    [](const WorkItem& item) { return item.end_key - item.first_key; });
}

}  // namespace

Planner::Planner(const DeviceInfo& device, const AttentionShape& shape, const BatchLimits& limits)
    : device_(device),
      shape_(shape),
      limits_(limits),
      group_(shape.query_heads / shape.kv_heads),
      most_pieces_(CountPieces(0, limits.context)) {
  const int64_t all_divided = most_pieces_ > 1 ? int64_t{limits.tokens} * group_ * most_pieces_ : 0;
  most_partials_ =
      static_cast<int>(std::min<int64_t>(all_divided, kPartialBudget / shape.kv_heads));
  plan_.places.reserve(limits.tokens);
  plan_.pages.reserve(most_pages());
  plan_.narrow.reserve(most_items());
  plan_.wide.reserve(MostNarrowTiles(limits.tokens));
}

size_t Planner::most_pages() const {
  return static_cast<size_t>(limits_.sequences) * CeilDiv(limits_.context, kPageTokens);
}

size_t Planner::most_items() const { return MostNarrowTiles(limits_.tokens) + most_partials_; }

int64_t Planner::MostNarrowTiles(int tokens) const {
  return int64_t{tokens} * CeilDiv(group_, kNarrowRows);
}

int Planner::ResidentBlocks(TileKind kind) const {
  constexpr int kDriverBytesPerBlock = 1024;
  const Tiling tiling{kind, shape_.head_size};
  const int fit = static_cast<int>(device_.shared_bytes_per_multiprocessor) /
                  (tiling.shared_bytes() + kDriverBytesPerBlock);
  return device_.multiprocessors * std::clamp(fit, 1, tiling.blocks_per_multiprocessor());
}

int Planner::Blocks(TileKind kind, int tokens) const {
  const int64_t items = kind == TileKind::kNarrow
                            ? MostNarrowTiles(tokens) * most_pieces_
                            : int64_t{tokens} * group_ / Tiling{kind, shape_.head_size}.rows() +
                                  std::min(tokens, limits_.sequences);
  return static_cast<int>(std::min<int64_t>(items * shape_.kv_heads, ResidentBlocks(kind)));
}

// A few new tokens after a long context would leave most of the chip idle in wide tiles.
TileKind Planner::KindFor(int tokens, int length) const {
  const bool few = tokens * shape_.query_heads <= 2 * kNarrowRows * device_.multiprocessors &&
                   length >= kTileKeys * tokens;
  return tokens == 1 || few ? TileKind::kNarrow : TileKind::kWide;
}

void Planner::AddSequence(const Batch& batch, int sequence) {
  const int first_token = batch.cu_seqlens[sequence];
  const int tokens = batch.cu_seqlens[sequence + 1] - first_token;
  const int first_position = batch.positions[first_token];
  const int length = first_position + tokens;
  const int page_count = CeilDiv(length, kPageTokens);
  WEFT_CHECK(tokens > 0 && first_position >= 0 && length <= limits_.context);
  WEFT_CHECK(page_count <= batch.cu_pages[sequence + 1] - batch.cu_pages[sequence]);

  const int32_t* pages = batch.pages.data() + batch.cu_pages[sequence];
  for (int position = first_position; position < length; ++position) {
    plan_.places.push_back({position, pages[position / kPageTokens]});
  }
  const Tiling tiling{KindFor(tokens, length), shape_.head_size};
  for (int row = 0; row < tokens * group_; row += tiling.rows()) {
    const int rows = std::min(tiling.rows(), tokens * group_ - row);
    (tiling.narrow() ? plan_.narrow : plan_.wide)
        .push_back({.first_token = first_token,
                    .first_position = first_position,
                    .first_page = static_cast<int32_t>(plan_.pages.size()),
                    .first_row = row,
                    .rows = rows,
                    .end_key = first_position + CeilDiv(row + rows, group_)});
  }
  plan_.pages.insert(plan_.pages.end(), pages, pages + page_count);
}

// One block walks a tile's first keys, and each later piece gets a block of its own. The walk is
// about half of a block's share of the step, so that the single pieces even out the ends, or longer
// if the partials would not fit.
void Planner::DivideNarrowTiles() {
  std::vector<WorkItem>& items = plan_.narrow;
  int64_t all_keys = 0;
  for (const WorkItem& tile : items) all_keys += tile.end_key;
  const int64_t share = all_keys * shape_.kv_heads / ResidentBlocks(TileKind::kNarrow);
  int walked_keys = PieceEnd(static_cast<int>(std::min<int64_t>(share / 2, limits_.context)));

  const auto partials_needed = [&] {
    int64_t partials = 0;
    for (const WorkItem& tile : items) {
      if (tile.end_key > walked_keys) partials += int64_t{tile.rows} * PartsOf(tile, walked_keys);
    }
    return partials;
  };
  while (partials_needed() > most_partials_) walked_keys = PieceEnd(walked_keys + walked_keys / 4);

  int partials = 0;
  for (size_t index = 0, tiles = items.size(); index < tiles; ++index) {
    WorkItem item = items[index];
    const int end_key = item.end_key;
    if (end_key <= walked_keys) continue;
    item.parts = PartsOf(item, walked_keys);
    item.first_partial = partials;
    partials += item.parts * item.rows;
    item.end_key = walked_keys;
    items[index] = item;
    while (++item.part < item.parts) {
      item.first_key = item.end_key;
      item.end_key = std::min(PieceEnd(item.first_key), end_key);
      items.push_back(item);
    }
  }
}

const Plan& Planner::Make(const Batch& batch) {
  plan_.places.clear();
  plan_.pages.clear();
  plan_.narrow.clear();
  plan_.wide.clear();
  for (int sequence = 0; sequence < batch.sequences(); ++sequence) AddSequence(batch, sequence);
  DivideNarrowTiles();
  SortLongestFirst(plan_.narrow);
  SortLongestFirst(plan_.wide);
  return plan_;
}

}  // namespace weft::cuda::attention
