// What the attention kernels and their host code agree on.
//
// Rows. The query heads that share a key/value head are packed as rows: row r of a sequence is head
// r % group of its new token r / group. A block takes a tile of such rows for one key/value head.
//
// Cache. A layer's part of a page is [key/value head][keys, values] of sheets (see SheetBytes).
// Keys are stored rotated, with the two channels of each pair side by side whatever the style.
// Queries are put in the same order, so the dot product does not notice.
//
// Pages. A sequence's page tables are interleaved, so that one list of work items serves them all.
//
// Slabs. A tile of keys that are 512 wide would fill most of shared memory, so such a head passes
// through it in two slabs of channels, one after the other. That changes no sum's order.
//
// Order of summation. Keys are cut by absolute position into tiles, and tiles into pieces. A piece
// is summed from zero, tile by tile, and pieces are folded from left to right (softmax.cuh).
#pragma once

#include <cstdint>

#include "kernels/backend.h"
#include "kernels/cuda/base/context.h"
#include "kernels/tensor.h"

namespace weft::cuda::attention {

inline constexpr int kWarps = 4;
inline constexpr int kThreads = 32 * kWarps;
inline constexpr int kTileKeys = kWarps * kPageTokens;  // Each warp copies one page.

inline constexpr int kMostSlabChannels = 256;
constexpr int Slabs(int head_size) { return head_size > kMostSlabChannels ? 2 : 1; }

// Latent attention (kernels/cuda/latent) is planned as attention with one key/value head of this
// size. All its tiles count as narrow, though they have more rows.
inline constexpr int kLatentHeadSize = 576;
inline constexpr int kLatentTileRows = 32;

// Short pieces spread a short context over the chip. Longer ones keep down the partials of a long
// context, so that even the many rows of a prompt can have their keys divided among blocks.
constexpr int PieceKeys(int key) {
  if (key < 16384) return key < 4096 ? 256 : 512;
  return key < 32768 ? 1024 : key < 65536 ? 2048 : 4096;
}

// Where the piece that holds `key` ends.
constexpr int PieceEnd(int key) { return (key | (PieceKeys(key) - 1)) + 1; }

// A sheet is [kPageTokens][head size] 16-bit values, or int8 codes and then their scales. The
// thread that reads eight channels of token t also reads those of t + 4, t + 8 and t + 12, so:
//   codes are [t / 8][t % 4][channel / 8][t / 4 % 2][channel % 8], offset by 128;
//   scales are [t % 4][channel / kScaleChannels][t / 4], in f16.
// A block of a key is thus 16 of its pairs, which keeps a pair of outliers to one scale.
inline constexpr int kScaleChannels = KvCacheShape::kInt8Block;
static_assert(kScaleChannels == 32, "four threads share a scale");
constexpr int ScaleBlocks(int head_size) { return CeilDiv(head_size, kScaleChannels); }
constexpr int SheetBytes(int head_size, bool int8) {
  return kPageTokens * (int8 ? head_size + 2 * ScaleBlocks(head_size) : 2 * head_size);
}

// One tile of rows against a run of whole pieces. A block takes it for one key/value head.
struct alignas(16) WorkItem {
  int32_t first_token = 0;     // The sequence's first row in the batch,
  int32_t first_position = 0;  // that token's position,
  int32_t first_page = 0;      // and where Params::pages would have its page of position 0.
  int32_t first_row = 0;
  int32_t rows = 0;
  int32_t first_key = 0;  // No older than the oldest that the first row sees.
  int32_t end_key = 0;
  // A tile's keys may be divided among several items. Only the first can then hold more than one
  // piece, since the fold runs from the left.
  int32_t part = 0;
  int32_t parts = 1;
  int32_t first_partial = 0;  // Part p leaves row r in partial first_partial + p * rows + r.
  // In a step with no append kernel, the items that read a sequence's new tokens also append them
  // (append.cuh). Such an item is told how many tokens there are, and how many such items.
  int32_t new_tokens = 0;
  int32_t appenders = 0;
};

// What a block is working on. It lies in shared memory, which spares the walk's registers.
struct Task : WorkItem {
  int32_t head = kNone;  // kNone when the work has run out.
  int32_t arrived = 0;   // How many parts came before this one.
  int32_t draws = 0;     // The launch's tickets: one after each task, or none if blocks suffice.
};

struct alignas(8) ItemRange {
  int32_t first = 0;
  int32_t count = 0;
};

enum class TileKind {
  kNarrow,  // 16 rows. The warps divide the output's channels.
  kWide,    // The warps divide the rows, and also the channels if a head has several slabs.
};

// The kernels that can take wide tiles. They give the same bits.
enum class PrefillKernel { kMma, kWgmma };

struct Tiling {
  TileKind kind;
  int head_size;

  constexpr bool narrow() const { return kind == TileKind::kNarrow; }
  constexpr int slabs() const { return Slabs(head_size); }
  // How many warps have the same rows. Each works out all of their scores.
  constexpr int channel_warps() const { return narrow() ? kWarps : slabs(); }
  // A warp's share of the output, in fragments of 16 rows and of 16 channels.
  constexpr int row_fragments() const { return narrow() || head_size > 128 ? 1 : 2; }
  constexpr int channel_fragments() const { return CeilDiv(head_size / 16, channel_warps()); }
  constexpr int rows() const { return 16 * row_fragments() * kWarps / channel_warps(); }

  // Shared memory holds each slab of the queries, then two slabs of keys or values for each stage,
  // then the task.
  constexpr int row_bytes() const { return RoundUp(2 * head_size / slabs(), 128); }
  constexpr int stages() const { return narrow() ? 512 / row_bytes() : 1; }
  constexpr int shared_bytes() const {
    return (slabs() * rows() + 2 * stages() * kTileKeys) * row_bytes() + int{sizeof(Task)};
  }
  constexpr int blocks_per_multiprocessor() const { return narrow() && slabs() == 1 ? 3 : 2; }

  // The total of the earlier pieces is touched once a piece. Where registers are short it waits in
  // L2: in shared memory it would halve the blocks that a multiprocessor holds.
  constexpr bool total_in_registers() const { return narrow() && slabs() == 1; }
  constexpr int total_floats_per_thread() const {
    return row_fragments() * (8 * channel_fragments() + 4);
  }
};

// A partial is a row's channels, then its reference and its sum, padded to whole sectors.
constexpr int PartialFloats(int head_size) { return head_size + 8; }

struct RotaryView {
  // [position][quads] of four (cos, sin). The last quad is filled up with (1, 0).
  const float* table = nullptr;
  const float* query_gains = nullptr;  // [position], or null.
  int pairs = 0;
  bool halves = false;

  constexpr int quads() const { return CeilDiv(pairs, 4); }
};

struct alignas(8) TokenPlace {
  int32_t position = 0;
  int32_t entry = kNone;  // Its page's index in Params::pages; kNone for a row of padding.
};

// An RMS norm of each head.
struct HeadNorm {
  const float* scale = nullptr;  // Null for no norm.
  float epsilon = 0;
};

// The arguments of the append kernel and of the attention kernels.
struct Params {
  const uint16_t* qkv = nullptr;
  int64_t qkv_stride = 0;
  uint16_t* out = nullptr;
  int64_t out_stride = 0;
  char* cache = nullptr;    // This layer's part of page 0.
  uint32_t page_bytes = 0;  // From one page to the next.
  uint32_t sheet_bytes = 0;
  bool int8 = false;
  bool appends = true;
  HeadNorm query_norm;
  HeadNorm key_norm;
  HeadNorm value_norm;
  const float* sinks = nullptr;  // [query head], or null.
  RotaryView rotary;
  int tokens = 0;
  int kv_heads = 0;
  int group = 0;
  int head_size = 0;
  int window = 0;  // Never 0, and small enough to be multiplied by `group`.
  // A score in units of log 2 is `scale` times a dot product x or, unless `cap_slope` is 0, times
  // tanh(cap_slope * x).
  float scale = 0;
  float cap_slope = 0;

  const TokenPlace* places = nullptr;
  const int32_t* pages = nullptr;  // Of this cache's table.
  uint32_t tables = 1;             // From one entry of a table to the next.
  const WorkItem* items = nullptr;
  const ItemRange* range = nullptr;  // This launch's part of `items`.

  // These three hold counts, which are zero between launches.
  uint32_t* tickets = nullptr;
  uint32_t* appenders = nullptr;  // [token][key/value head][came, left]
  uint32_t* arrivals = nullptr;   // [partial][key/value head]

  float* partials = nullptr;  // [partial][key/value head]
  float* totals = nullptr;    // [block][total_floats_per_thread() / 4][thread] of four.
};

inline constexpr int kHeadSizes[] = {64, 80, 96, 128, 256, 512};

// A warp takes one key/value head of one token.
Kernel<Params> AppendKernel(DType dtype, int head_size);

// A block starts with the (item, head) of its own number, and then draws tickets for more.
Kernel<Params> AttendKernel(DType dtype, Tiling tiling);

// RMS norms of the queries and the keys, in place. Only one that spans several heads needs this.
struct HeadNormParams {
  struct Norm {
    const float* scale = nullptr;
    float epsilon = 0;
    int width = 0;  // A multiple of 8.
    int spans = 0;  // How many times it is applied, side by side.

    constexpr int columns() const { return width * spans; }
  };

  uint16_t* qkv = nullptr;
  int64_t stride = 0;
  Norm query;
  Norm key;
};

// A warp takes a span. The grid is [tokens][spans / kWarps].
Kernel<HeadNormParams> HeadNormKernel(DType dtype);

}  // namespace weft::cuda::attention
