#include "kernels/cpu/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/cpu/batch_check.h"
#include "kernels/cpu/norm.h"

namespace weft::cpu {
namespace {

constexpr int kTileQueries = kMostPieceQueries;
// A tile is cut into tasks if it is more than a thread's share of the work divided by this.
constexpr int kTasksPerThread = 8;

// The whole pieces that two sequences, which both decode, have in the same pages.
int CommonPieces(const Batch& batch, const PagedCache& cache, int first, int second) {
  const auto earlier_pages = [&](int sequence) {
    const int row = batch.cu_seqlens[sequence];
    const bool decodes = batch.cu_seqlens[sequence + 1] == row + 1;
    const PageRun run = cache.PagesOf(batch, sequence);
    WEFT_CHECK(run.first == 0);
    return run.pages.first(decodes ? batch.positions[row] / kPageTokens : 0);
  };
  const std::span<const int32_t> pages = earlier_pages(first);
  const auto common = std::ranges::mismatch(pages, earlier_pages(second)).in1 - pages.begin();
  return static_cast<int>(common / kPiecePages);
}

// A sink is a piece to the left of all the others, whose one key has the value 0.
void StartFromSink(float sink, float* running, size_t floats) {
  const float score = sink * std::numbers::log2e_v<float>;
  std::fill_n(running, floats, 0.0f);
  running[0] = std::max(score, std::numeric_limits<float>::lowest());
  running[1] = std::exp2(score - running[0]);
}

}  // namespace

Attender::Attender(Machine& machine, const AttentionShape& shape, const BatchLimits& limits,
                   int rotated)
    : machine_(machine),
      shape_(shape),
      partial_floats_(kPartialHeader +
                      RoundUp(shape_.head_size - rotated, 2 * machine.kernels.lanes)),
      most_sequences_(limits.sequences),
      prefix_pieces_(most_sequences_) {
  const size_t threads = machine.pool.threads();
  const size_t partial_bytes = partial_floats_ * sizeof(float);
  thread_partials_ =
      machine.allocator.Sparse(threads * 2 * kTileQueries * partial_bytes, "attention");
  if (rotated > 0) {
    thread_keys_ = machine.allocator.Sparse(
        threads * kPieceKeys * shape_.head_size * sizeof(uint16_t), "attention");
  }
  // Room to share out a few tokens' queries at the longest context. More need no sharing.
  const size_t parked_partials =
      size_t{4} * shape_.query_heads * CeilDiv(limits.context, kPieceKeys);
  parked_ = machine.allocator.Sparse(parked_partials * partial_bytes, "attention");
  carried_ =
      machine.allocator.Sparse(partial_bytes * shape_.query_heads * most_sequences_, "attention");

  const int group = shape_.query_heads / shape_.kv_heads;
  const size_t most_tiles = static_cast<size_t>(shape_.kv_heads) *
                            (limits.sequences + CeilDiv(limits.tokens * group, kTileQueries));
  tiles_.reserve(most_tiles);
  shared_tiles_.reserve(most_tiles);
  tasks_.reserve(most_tiles + 2 * threads * kTasksPerThread);
}

void Attender::Attend(const Batch& batch, const AttentionOptions& options,
                      const RotaryTable& rotary, const PagedCache& cache, Tensor qkv, Tensor out) {
  WEFT_CHECK(2 * rotary.pairs <= shape_.head_size);
  WEFT_CHECK(options.layer >= 0 && options.layer < cache.shape().layers);
  const int heads = out.columns / shape_.head_size;
  const int new_heads = options.appends ? shape_.kv_heads * (cache.head().is_latent ? 1 : 2) : 0;
  WEFT_CHECK(qkv.columns == (heads + new_heads) * shape_.head_size);
  WEFT_CHECK(out.columns == heads * shape_.head_size && heads <= shape_.query_heads);
  WEFT_CHECK(cache.head().size == shape_.head_size && cache.shape().placement.table < batch.tables);
  WEFT_CHECK((options.key_norm != nullptr) == (options.query_norm != nullptr && options.appends));
  WEFT_CHECK(options.value_norm == nullptr || options.key_norm != nullptr);
  WEFT_CHECK(options.sinks == nullptr || options.sinks->tensor().columns == heads);
  const Call call{batch, options, cache, qkv, out, heads, heads / shape_.kv_heads};
  Append(call, rotary);
  PlanPrefixes(call);
  RunTiles(call);
  PlanRest(call);
  RunTiles(call);
}

void Attender::RunTiles(const Call& call) {
  PlanTasks();
  machine_.pool.ForEach(static_cast<int>(tasks_.size()),
                        [&](int task, int thread) { Run(call, task, thread); });
  machine_.pool.ForEach(static_cast<int>(shared_tiles_.size()), [&](int i, int thread) {
    FoldParked(call, tiles_[shared_tiles_[i]], thread);
  });
}

void Attender::Append(const Call& call, const RotaryTable& rotary) {
  const Batch& batch = call.batch;
  const auto append = [&](int first, int end) {
    auto sequence =
        std::ranges::upper_bound(batch.cu_seqlens, first) - batch.cu_seqlens.begin() - 1;
    for (int row = first; row < end; ++row) {
      if (row == batch.cu_seqlens[sequence + 1]) ++sequence;
      const int position = batch.positions[row];
      const size_t angles = static_cast<size_t>(position) * rotary.pairs;
      WEFT_CHECK(angles + rotary.pairs <= rotary.cos.size());
      const float gain = rotary.query_gains.empty() ? 1 : rotary.query_gains.at(position);
      const PageRun run = call.cache.PagesOf(batch, static_cast<int>(sequence));
      const int page = run.pages[position / kPageTokens - run.first];
      NormHeads(call, RowOf(call.qkv, row));
      machine_.kernels.append({.query_heads = call.query_heads,
                               .kv_heads = call.options.appends ? shape_.kv_heads : 0,
                               .head = call.cache.head(),
                               .style = rotary.style,
                               .pairs = rotary.pairs,
                               .cos = rotary.cos.data() + angles,
                               .sin = rotary.sin.data() + angles,
                               .scale = call.options.scale * gain,
                               .page = call.cache.Page(call.options.layer, 0, page),
                               .head_stride = call.cache.HeadStride(page),
                               .slot = position % kPageTokens},
                              RowOf(call.qkv, row));
    }
  };
  machine_.pool.ForEachRange(static_cast<int>(batch.tokens.size()), 2, append);
}

void Attender::NormHeads(const Call& call, float* qkv) const {
  const AttentionOptions& options = call.options;
  for (const auto& [norm, heads] : {std::pair{options.query_norm, call.query_heads},
                                    std::pair{options.key_norm, shape_.kv_heads},
                                    std::pair{options.value_norm, shape_.kv_heads}}) {
    if (norm == nullptr) return;
    const NormTask task = HostNorm::TaskFor(*norm);
    const int columns = heads * shape_.head_size;
    WEFT_CHECK(task.columns == shape_.head_size || task.columns == columns);
    for (const float* end = qkv + columns; qkv < end; qkv += task.columns) {
      machine_.kernels.norm(task, qkv, qkv);
    }
  }
}

void Attender::PlanPrefixes(const Call& call) {
  const Batch& batch = call.batch;
  tiles_.clear();
  std::ranges::fill(prefix_pieces_, 0);
  if (call.options.window > 0) return;
  for (int s = 0; s + 1 < batch.sequences();) {
    const int pieces = CommonPieces(batch, call.cache, s, s + 1);
    int end = s + 1;
    while (pieces > 0 && end < batch.sequences() &&
           CommonPieces(batch, call.cache, s, end) >= pieces)
      ++end;
    std::fill(&prefix_pieces_[s], prefix_pieces_.data() + end, pieces);
    const int queries = pieces > 0 ? (end - s) * call.group : 0;
    for (int head = 0; head < shape_.kv_heads; ++head) {
      for (int first = 0; first < queries; first += kTileQueries) {
        tiles_.push_back({s, head, first, std::min(kTileQueries, queries - first), 0, pieces,
                          /*is_prefix=*/true});
      }
    }
    s = end;
  }
}

void Attender::PlanRest(const Call& call) {
  const Batch& batch = call.batch;
  tiles_.clear();
  for (int s = 0; s < batch.sequences(); ++s) {
    const int queries = (batch.cu_seqlens[s + 1] - batch.cu_seqlens[s]) * call.group;
    const int start = batch.positions[batch.cu_seqlens[s]];
    WEFT_CHECK(call.cache.PagesOf(batch, s).first * kPageTokens <=
               FirstKey(start, call.options.window));
    for (int head = 0; head < shape_.kv_heads; ++head) {
      for (int first = 0; first < queries; first += kTileQueries) {
        const int count = std::min(kTileQueries, queries - first);
        const int first_piece =
            std::max(prefix_pieces_[s],
                     FirstKey(start + first / call.group, call.options.window) / kPieceKeys);
        const int end_piece = (start + (first + count - 1) / call.group) / kPieceKeys + 1;
        tiles_.push_back({s, head, first, count, first_piece, end_piece, /*is_prefix=*/false,
                          /*follows_prefix=*/prefix_pieces_[s] > 0});
      }
    }
  }
}

void Attender::PlanTasks() {
  int64_t work = 0;
  for (const Tile& tile : tiles_) {
    work += int64_t{tile.query_count} * (tile.end_piece - tile.first_piece);
  }
  tasks_.clear();
  shared_tiles_.clear();
  const int threads = machine_.pool.threads();
  const int64_t task_work = threads == 1 ? work : work / threads / kTasksPerThread;
  size_t parked_floats = 0;
  for (int t = 0; t < std::ssize(tiles_); ++t) {
    Tile& tile = tiles_[t];
    const int pieces = tile.end_piece - tile.first_piece;
    const size_t floats = partial_floats_ * pieces * tile.query_count;
    int task_pieces = static_cast<int>(std::min<int64_t>(task_work / tile.query_count + 1, pieces));
    if ((parked_floats + floats) * sizeof(float) > parked_.bytes()) task_pieces = pieces;
    if (task_pieces < pieces) {
      tile.parked = parked_.as<float>() + parked_floats;
      parked_floats += floats;
      shared_tiles_.push_back(t);
    }
    for (int piece = tile.first_piece; piece < tile.end_piece; piece += task_pieces) {
      tasks_.push_back({t, piece, std::min(piece + task_pieces, tile.end_piece)});
    }
  }
}

std::pair<int, int> Attender::Locate(const Call& call, const Tile& tile, int query) {
  query += tile.first_query;
  return {call.batch.cu_seqlens[tile.sequence] + query / call.group,
          tile.kv_head * call.group + query % call.group};
}

// Where the table has no page, its nearest one stands in. No query sees those keys.
void Attender::FindPages(const Call& call, const Tile& tile, int piece,
                         const std::byte** pages) const {
  const PageRun run = call.cache.PagesOf(call.batch, tile.sequence);
  const int last = static_cast<int>(run.pages.size()) - 1;
  for (int i = 0; i < kPiecePages; ++i) {
    const int page = run.pages[std::clamp(piece * kPiecePages + i - run.first, 0, last)];
    pages[i] = call.cache.Page(call.options.layer, tile.kv_head, page);
  }
}

// Scores need a token in each lane, and sums of values a channel. A latent is cached only in the
// second way, so the pages that any query sees are transposed here, once for all of a tile.
void Attender::FindKeys(PieceTask& piece, int thread) const {
  std::ranges::copy(piece.pages, piece.keys);
  if (!piece.head.is_latent) return;
  const size_t page_bytes = sizeof(uint16_t) * kPageTokens * shape_.head_size;
  const int seen = piece.queries[piece.query_count - 1].end_key - piece.first_key;
  for (int i = 0; i < kPiecePages && i * kPageTokens < seen; ++i) {
    std::byte* keys = thread_keys_.as<std::byte>() + (thread * kPiecePages + i) * page_bytes;
    machine_.kernels.transpose(piece.pages[i], shape_.head_size, keys);
    piece.keys[i] = keys;
  }
}

void Attender::Run(const Call& call, size_t task_index, int thread) {
  const Batch& batch = call.batch;
  const Task& task = tasks_[task_index];
  // This thread most likely takes it next.
  const Task& next_task = tasks_[std::min(task_index + 1, tasks_.size() - 1)];
  const Tile& tile = tiles_[task.tile];
  Query queries[kTileQueries];
  for (int i = 0; i < tile.query_count; ++i) {
    const auto [row, head] = Locate(call, tile, i);
    const int position = batch.positions[row];
    queries[i] = {RowOf(call.qkv, row) + int64_t{head} * shape_.head_size,
                  FirstKey(position, call.options.window), position + 1};
  }

  float* running = StartRunning(call, tile, thread);
  PieceTask piece{.queries = queries,
                  .query_count = tile.query_count,
                  .head = call.cache.head(),
                  .softcap = call.options.softcap,
                  .partials = running + kTileQueries * partial_floats_,
                  .partial_floats = static_cast<int>(partial_floats_)};
  FindPages(call, tile, task.first_piece, piece.next_pages);
  for (int p = task.first_piece; p < task.end_piece; ++p) {
    piece.first_key = p * kPieceKeys;
    std::ranges::copy(piece.next_pages, piece.pages);
    FindKeys(piece, thread);
    if (p + 1 < task.end_piece) {
      FindPages(call, tile, p + 1, piece.next_pages);
    } else {
      FindPages(call, tiles_[next_task.tile], next_task.first_piece, piece.next_pages);
    }
    if (tile.parked != nullptr) {
      piece.partials = tile.parked + partial_floats_ * tile.query_count * (p - tile.first_piece);
    }
    machine_.kernels.attend(piece);
    if (tile.parked == nullptr) {
      machine_.kernels.fold(piece.partials, running, tile.query_count, piece.partial_floats);
    }
  }
  if (tile.parked == nullptr) Finish(call, tile, running);
}

void Attender::FoldParked(const Call& call, const Tile& tile, int thread) {
  float* running = StartRunning(call, tile, thread);
  for (int p = 0; p < tile.end_piece - tile.first_piece; ++p) {
    machine_.kernels.fold(tile.parked + partial_floats_ * tile.query_count * p, running,
                          tile.query_count, static_cast<int>(partial_floats_));
  }
  Finish(call, tile, running);
}

// Gives the thread's running partials as the tile starts. As many again follow them, for one piece.
float* Attender::StartRunning(const Call& call, const Tile& tile, int thread) {
  float* running = thread_partials_.as<float>() + partial_floats_ * 2 * kTileQueries * thread;
  if (tile.follows_prefix) {
    std::copy_n(Carried(call, tile), tile.query_count * partial_floats_, running);
  } else if (call.options.sinks != nullptr) {
    const float* sinks = RowOf(call.options.sinks->tensor(), 0);
    for (int i = 0; i < tile.query_count; ++i) {
      const int head = Locate(call, tile, i).second;
      StartFromSink(sinks[head], running + i * partial_floats_, partial_floats_);
    }
  } else {
    for (int i = 0; i < tile.query_count; ++i) running[i * partial_floats_ + 1] = 0;
  }
  return running;
}

float* Attender::Carried(const Call& call, const Tile& tile) const {
  const size_t first =
      (tile.kv_head * most_sequences_ + tile.sequence) * call.group + tile.first_query;
  return carried_.as<float>() + first * partial_floats_;
}

void Attender::Finish(const Call& call, const Tile& tile, const float* running) {
  if (tile.is_prefix) {
    std::copy_n(running, tile.query_count * partial_floats_, Carried(call, tile));
    return;
  }
  for (int i = 0; i < tile.query_count; ++i) {
    const auto [row, head] = Locate(call, tile, i);
    machine_.kernels.finish(running + i * partial_floats_, call.cache.head().value_size,
                            RowOf(call.out, row) + int64_t{head} * shape_.head_size);
  }
}

}  // namespace weft::cpu
