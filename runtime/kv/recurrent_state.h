#pragma once

#include <cstdint>

#include "kernels/batch.h"
#include "runtime/kv/prefix_path.h"
#include "runtime/kv/shared_cache.h"

namespace weft {

// Holds one sequence's recurrent state, which each batch reads and stores anew.
//
// Nothing is ever copied. A state becomes a snapshot by going into the index, and a sequence starts
// from a snapshot by holding it. The next batch then stores to fresh pages. If there is no room for
// those and nobody else holds the snapshot, it leaves the index instead, so none is ever needed.
class RecurrentState {
 public:
  explicit RecurrentState(SharedCache& cache)
      : cache_(cache), pages_(cache.layout().state_pages), part_(cache.snapshot_part()) {}
  RecurrentState(const RecurrentState&) = delete;
  RecurrentState& operator=(const RecurrentState&) = delete;
  ~RecurrentState() { Clear(); }

  // The rows that it has taken in, once the submitted batches have run.
  int position() const { return position_; }
  bool is_shared() const { return current_ != kNone && cache_.pool().users(current_) > 1; }

  // The pages without which it cannot go into a batch, and Reserve takes.
  int PagesShort() const {
    return next_ == kNone && (current_ == kNone || is_shared()) ? pages_ : 0;
  }
  void Reserve();
  // What it takes beyond those to leave the snapshot that it starts from in the index.
  int PagesToKeepSnapshot() const;

  // The furthest that one batch can go without passing over a snapshot that is wanted, if it is
  // before `end`.
  int LimitEnd(const PrefixPath& path, int end) const;
  // Has the batch take it to `end`. It uses any pages that the pool has left for snapshots, so all
  // of the batch's sequences must have reserved theirs.
  void AppendTo(Batch& batch, PrefixPath& path, int end);
  // Lets go of what only the last batch named. That may still be running, since batches run in
  // order.
  void Settle();

  // The boundary at its position; 0 if that is inside a page, or its last token is not yet known.
  int BoundaryOn(const PrefixPath& path) const;
  // Makes it the snapshot there, unless there is one.
  void Publish(PrefixPath& path);
  // Requires that the prefix there has a snapshot.
  void Adopt(const PrefixPath& path, int boundary);
  void Clear();

 private:
  // The first boundary after `position` and before `end` that lacks a wanted snapshot; 0 if none.
  int NextStop(const PrefixPath& path, int position, int end) const;
  bool has_room() const { return cache_.pool().available() >= pages_; }
  void Release(int32_t block);
  int32_t Name(int32_t block, Batch& batch) const;

  SharedCache& cache_;
  const int pages_;
  const int part_;
  int position_ = 0;
  // Blocks, or kNone.
  int32_t current_ = kNone;   // What a batch starts from,
  int32_t next_ = kNone;      // where it stores, if not there,
  int32_t snapshot_ = kNone;  // and what it stores on the way.
};

}  // namespace weft
