#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "kernels/cpu/machine.h"
#include "kernels/cpu/paged_cache.h"

namespace weft::cpu {

struct HostRotary final : Rotary {
  explicit HostRotary(RotaryTable table) : table(std::move(table)) {}
  size_t bytes() const override {
    return (table.cos.size() + table.sin.size() + table.query_gains.size()) * sizeof(float);
  }

  RotaryTable table;
};

// Shares a batch's attention among the threads. Neighbours that decode after the same pages first
// attend to those together, and each then goes on from the running partials that this leaves.
class Attender {
 public:
  // If `rotated` is not 0, it is for a cache of latents, and `shape` counts those channels in.
  Attender(Machine& machine, const AttentionShape& shape, const BatchLimits& limits,
           int rotated = 0);

  const AttentionShape& shape() const { return shape_; }

  // As Step::Attention, but `out` may have fewer heads than the shape, and may be the queries. With
  // latents, a row of `qkv` ends with its key, and a result fills only the start of its head.
  void Attend(const Batch& batch, const AttentionOptions& options, const RotaryTable& rotary,
              const PagedCache& cache, Tensor qkv, Tensor out);

 private:
  // Queries that share a key head, counted by row from the sequence's first, and then by head in
  // the group. Only in a prefix do they run on into the next sequences.
  struct Tile {
    int sequence;
    int kv_head;
    int first_query;
    int query_count;
    int first_piece;
    int end_piece;
    bool is_prefix;
    bool follows_prefix;
    // Where the partials of its pieces wait to be folded, if several tasks share it. Else null.
    float* parked;
  };
  struct Task {
    int tile;
    int first_piece;
    int end_piece;
  };
  // The arguments of one call of Attend.
  struct Call {
    const Batch& batch;
    const AttentionOptions& options;
    const PagedCache& cache;
    Tensor qkv;
    Tensor out;
    int query_heads;
    int group;  // Query heads for each key head.
  };

  void Append(const Call& call, const RotaryTable& rotary);
  void NormHeads(const Call& call, float* qkv) const;
  void PlanPrefixes(const Call& call);
  void PlanRest(const Call& call);
  void PlanTasks();
  void RunTiles(const Call& call);
  void Run(const Call& call, size_t task_index, int thread);
  void FindPages(const Call& call, const Tile& tile, int piece, const std::byte** pages) const;
  void FindKeys(PieceTask& piece, int thread) const;
  void FoldParked(const Call& call, const Tile& tile, int thread);
  float* StartRunning(const Call& call, const Tile& tile, int thread);
  float* Carried(const Call& call, const Tile& tile) const;
  void Finish(const Call& call, const Tile& tile, const float* running);
  // The batch's row and the head of a tile's query.
  static std::pair<int, int> Locate(const Call& call, const Tile& tile, int query);

  Machine& machine_;
  AttentionShape shape_;
  size_t partial_floats_;
  Memory thread_partials_;
  Memory thread_keys_;  // For latents: a piece for each thread, in the layout of keys.
  Memory parked_;
  Memory carried_;  // [key heads][sequences][group] partials, from a prefix to the rest.
  int most_sequences_;
  std::vector<int> prefix_pieces_;  // By sequence.
  std::vector<Tile> tiles_;
  std::vector<Task> tasks_;
  std::vector<int> shared_tiles_;
};

}  // namespace weft::cpu
