#include "kernels/cuda/attention/planner.h"

#include <algorithm>
#include <functional>

#include "kernels/check.h"

namespace weft::cuda::attention {
namespace {

constexpr int kNarrowRows = Tiling{TileKind::kNarrow, 0}.rows();

// A block appends a few tokens at a time, so more than these are quicker in the append kernel.
constexpr int kMostTokensAppendedByItems = 16;

// Merging a wide tile takes about as long as walking this many keys.
constexpr int kWideMergeKeys = 2048;
constexpr int kLeastWideWalk = 1024;

// Partials for all key/value heads together: 36 MB at a head size of 128.
constexpr int kPartialBudget = 1 << 16;
constexpr int kLatentPartialBudget = 1 << 14;  // 34 MB.

// Deep prompts get more. To spread t tiles evenly over n blocks takes t (1 + 16 log2(n / t)) parts,
// since each doubling of a long context adds 16 pieces, and that is about 9 n at most.
constexpr int kDeepKeys = 16384;
constexpr int kDeepPartsPerBlock = 9;

int CountPieces(int first_key, int end_key) {
  int pieces = 0;
  for (int key = first_key; key < end_key; key = PieceEnd(key)) ++pieces;
  return pieces;
}

int KeysOf(const WorkItem& item) { return item.end_key - item.first_key; }

// Where a tile's first part ends, if it is to take about `walk` keys.
int FirstPartEnd(TileKind kind, const WorkItem& tile, int walk) {
  const int end = PieceEnd(tile.first_key + walk);
  const int least_rest = kind == TileKind::kNarrow ? 1 : std::max(kWideMergeKeys, walk / 8);
  return tile.end_key - end >= least_rest ? end : tile.end_key;
}

int PartsOf(TileKind kind, const WorkItem& tile, int walk) {
  return 1 + CountPieces(FirstPartEnd(kind, tile, walk), tile.end_key);
}

void SortLongestFirst(std::vector<WorkItem>& items) {
  std::ranges::sort(items, std::greater(), KeysOf);
}

}  // namespace

Planner::Planner(const DeviceInfo& device, const AttentionShape& shape, int window,
                 const BatchLimits& limits, PrefillKernel prefill, const std::vector<int>& tables)
    : device_(device),
      shape_(shape),
      limits_(limits),
      prefill_(prefill),
      group_(shape.query_heads / shape.kv_heads),
      reach_(window > 0 ? std::min(window, limits.context) : limits.context),
      appenders_(limits.tokens) {
  WEFT_CHECK(window >= 0);
  for (int table = 0; table < std::ssize(tables); ++table) {
    if (tables[table] == 0 || tables[table] == window) tables_.push_back(table);
  }
  const int wide_rows = RowsOf(TileKind::kWide);
  // Wide enough never to hide a key, even from the rows that fill up a tile.
  const int no_window = limits.context + wide_rows;
  window_ = window > 0 ? std::min(window, no_window) : no_window;
  most_keys_ = std::min(window_ + wide_rows, limits.context);
  // The first pieces are the shortest, and a window may start inside one.
  most_pieces_ = std::min(CountPieces(0, most_keys_) + 1, CountPieces(0, limits.context));

  int budget = is_latent() ? kLatentPartialBudget : kPartialBudget;
  if (!is_latent() && most_keys_ >= kDeepKeys) {
    budget = std::max(budget, kDeepPartsPerBlock * ResidentBlocks(TileKind::kWide) * wide_rows);
  }
  const int64_t all_divided = most_pieces_ > 1 ? int64_t{limits.tokens} * group_ * most_pieces_ : 0;
  most_partials_ = static_cast<int>(std::min<int64_t>(all_divided, budget / shape.kv_heads));
  plan_.places.reserve(limits.tokens);
  plan_.pages.reserve(most_pages());
  plan_.narrow.reserve(most_items());
  plan_.wide.reserve(most_items());
}

int Planner::IndexOfTable(int table) const {
  const auto found = std::ranges::find(tables_, table);
  WEFT_CHECK(found != tables_.end());
  return static_cast<int>(found - tables_.begin());
}

void Planner::SetGroup(int group) {
  WEFT_CHECK(group > 0 && group <= shape_.query_heads / shape_.kv_heads);
  group_ = group;
}

size_t Planner::most_pages() const {
  const size_t sequences = limits_.sequences;
  const size_t whole = sequences * CeilDiv(limits_.context, kPageTokens);
  // Beside its window and its new tokens, a sequence has less than a tile before and a page after.
  const size_t in_windows = sequences * CeilDiv(kTileKeys + reach_ + kPageTokens, kPageTokens) +
                            CeilDiv(limits_.tokens, kPageTokens);
  return std::min(whole, in_windows) * tables_.size();
}

// The two kinds run one after the other, so each has all the partials.
size_t Planner::most_items() const {
  return MostNarrowTiles(limits_.tokens) + size_t{2} * most_partials_;
}

int64_t Planner::MostNarrowTiles(int tokens) const {
  return int64_t{tokens} * CeilDiv(shape_.query_heads / shape_.kv_heads, RowsOf(TileKind::kNarrow));
}

int Planner::RowsOf(TileKind kind) const {
  return is_latent() ? kLatentTileRows : Tiling{kind, shape_.head_size}.rows();
}

int Planner::ResidentBlocks(TileKind kind) const {
  if (is_latent()) return device_.multiprocessors;
  if (kind == TileKind::kWide && prefill_ == PrefillKernel::kWgmma) return device_.multiprocessors;
  constexpr int kDriverBytesPerBlock = 1024;
  const Tiling tiling{kind, shape_.head_size};
  const int fit = static_cast<int>(device_.shared_bytes_per_multiprocessor) /
                  (tiling.shared_bytes() + kDriverBytesPerBlock);
  return device_.multiprocessors * std::clamp(fit, 1, tiling.blocks_per_multiprocessor());
}

int Planner::MostParts(TileKind kind) const {
  return kind == TileKind::kNarrow || most_keys_ > kLeastWideWalk + kWideMergeKeys ? most_pieces_
                                                                                   : 1;
}

int Planner::Blocks(TileKind kind, int tokens) const {
  const int64_t tiles = kind == TileKind::kNarrow ? MostNarrowTiles(tokens)
                                                  : int64_t{tokens} * group_ / RowsOf(kind) +
                                                        std::min(tokens, limits_.sequences);
  return static_cast<int>(
      std::min<int64_t>(tiles * MostParts(kind) * shape_.kv_heads, ResidentBlocks(kind)));
}

// A few new tokens after a long context would leave most of the chip idle in wide tiles.
TileKind Planner::KindFor(int tokens, int length) const {
  const bool few = tokens * shape_.query_heads <= 2 * kNarrowRows * device_.multiprocessors &&
                   std::min(length, window_) >= kTileKeys * tokens;
  return tokens == 1 || few || is_latent() ? TileKind::kNarrow : TileKind::kWide;
}

// Returns what WorkItem::first_page wants. A block looks up every page of a tile, even one before
// the window, which it does not read. Those may be gone, so the oldest that it needs stands in for
// them.
int32_t Planner::AddPages(const Batch& batch, int sequence, int first_position, int length) {
  const int oldest_key = std::max(0, first_position + 1 - reach_);
  const int oldest = oldest_key / kPageTokens;
  const int first = (oldest_key & -kTileKeys) / kPageTokens;
  const int end = CeilDiv(length, kPageTokens);
  const int stride = tables();
  const int origin = static_cast<int>(plan_.pages.size()) - first * stride;
  plan_.pages.resize(origin + end * stride);
  for (int index = 0; index < stride; ++index) {
    WEFT_CHECK(tables_[index] < batch.tables);
    const PageRun run = batch.PagesOf(sequence, tables_[index]);
    WEFT_CHECK(run.first <= oldest && end <= run.first + std::ssize(run.pages));
    const auto needed = run.pages.subspan(oldest - run.first, end - oldest);
    const auto entry = [&](int page) { return &plan_.pages[origin + page * stride + index]; };
    for (int page = first; page < oldest; ++page) *entry(page) = needed.front();
    if (stride == 1) {
      std::ranges::copy(needed, entry(oldest));
    } else {
      for (int page = oldest; page < end; ++page) *entry(page) = needed[page - oldest];
    }
  }
  return origin;
}

void Planner::AddSequence(const Batch& batch, int sequence, bool narrow_only) {
  const int first_token = batch.cu_seqlens[sequence];
  const int tokens = batch.cu_seqlens[sequence + 1] - first_token;
  const int first_position = batch.positions[first_token];
  const int length = first_position + tokens;
  WEFT_CHECK(tokens > 0 && first_position >= 0 && length <= limits_.context);

  const int32_t first_page = AddPages(batch, sequence, first_position, length);
  for (int position = first_position; position < length; ++position) {
    plan_.places.push_back({position, first_page + position / kPageTokens * tables()});
  }
  const TileKind kind = narrow_only ? TileKind::kNarrow : KindFor(tokens, length);
  const bool narrow = kind == TileKind::kNarrow;
  for (int row = 0; row < tokens * group_; row += RowsOf(kind)) {
    const int rows = std::min(RowsOf(kind), tokens * group_ - row);
    (narrow ? plan_.narrow : plan_.wide)
        .push_back({.first_token = first_token,
                    .first_position = first_position,
                    .first_page = first_page,
                    .first_row = row,
                    .rows = rows,
                    .first_key = std::max(0, first_position + row / group_ + 1 - window_),
                    .end_key = first_position + CeilDiv(row + rows, group_),
                    .new_tokens = tokens});
  }
  if (!narrow_only && (!narrow || tokens > kMostTokensAppendedByItems)) {
    plan_.items_append = false;
  }
}

// One block walks a tile's first keys, and each later piece gets a block of its own. A narrow walk
// is about half of a block's share of the step, so that the single pieces even out the ends. A wide
// one, whose partials cost more, is the whole share. Both are longer if the partials would not fit.
void Planner::Divide(TileKind kind, std::vector<WorkItem>& items) const {
  int64_t all_keys = 0;
  for (const WorkItem& tile : items) all_keys += KeysOf(tile);
  const int64_t share = all_keys * shape_.kv_heads / ResidentBlocks(kind);
  int walk = static_cast<int>(std::min<int64_t>(
      kind == TileKind::kNarrow ? share / 2 : std::max<int64_t>(share, kLeastWideWalk),
      most_keys_));

  const auto partials_needed = [&] {
    int64_t partials = 0;
    for (const WorkItem& tile : items) {
      const int parts = PartsOf(kind, tile, walk);
      if (parts > 1) partials += int64_t{tile.rows} * parts;
    }
    return partials;
  };
  // A wide walk sets the step's time, and few tiles are divided, so it grows in small steps.
  const int growth = kind == TileKind::kNarrow ? 4 : 16;
  while (partials_needed() > most_partials_) walk += walk / growth + PieceKeys(0);

  int partials = 0;
  for (size_t index = 0, tiles = items.size(); index < tiles; ++index) {
    WorkItem item = items[index];
    const int end_key = item.end_key;
    item.parts = PartsOf(kind, item, walk);
    if (item.parts == 1) continue;
    item.first_partial = partials;
    partials += item.parts * item.rows;
    item.end_key = FirstPartEnd(kind, item, walk);
    items[index] = item;
    while (++item.part < item.parts) {
      item.first_key = item.end_key;
      item.end_key = std::min(PieceEnd(item.first_key), end_key);
      items.push_back(item);
    }
  }
}

void Planner::CountAppenders() {
  const auto reads_new_tokens = [](const WorkItem& item) {
    return item.end_key > item.first_position;
  };
  for (const WorkItem& item : plan_.narrow) appenders_[item.first_token] = 0;
  for (const WorkItem& item : plan_.narrow) appenders_[item.first_token] += reads_new_tokens(item);
  for (WorkItem& item : plan_.narrow) {
    if (reads_new_tokens(item)) item.appenders = appenders_[item.first_token];
  }
}

const Plan& Planner::Make(const Batch& batch, bool narrow_only) {
  plan_.places.clear();
  plan_.pages.clear();
  plan_.narrow.clear();
  plan_.wide.clear();
  plan_.items_append = !is_latent();
  for (int sequence = 0; sequence < batch.sequences(); ++sequence) {
    AddSequence(batch, sequence, narrow_only);
  }
  Divide(TileKind::kNarrow, plan_.narrow);
  Divide(TileKind::kWide, plan_.wide);
  if (plan_.items_append) CountAppenders();
  SortLongestFirst(plan_.narrow);
  SortLongestFirst(plan_.wide);
  return plan_;
}

}  // namespace weft::cuda::attention
