#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "absl/container/inlined_vector.h"
#include "kernels/batch.h"
#include "runtime/kv/page_table.h"
#include "runtime/kv/prefix_path.h"
#include "runtime/kv/recurrent_state.h"
#include "runtime/kv/shared_cache.h"

namespace weft {

// All that one sequence holds of the shared cache: its path, a page table for each of the layout's,
// and its recurrent state if the layout has one. It counts in positions.
//
// In each step, every running sequence is first published, then adopts, then grows, and is last
// appended to the batch. All of them finish one of these stages before any starts the next.
class SequenceCache {
 public:
  // Only sequences with the same salt share anything.
  SequenceCache(SharedCache& cache, std::string salt, int prompt_length);
  ~SequenceCache() { Clear(); }

  // Takes note of the sequence's tokens, which only ever grow. It holds no page for that.
  void Trace(std::span<const int32_t> tokens);
  // Offers what it has computed before `position` to other sequences, and lets go of what it no
  // longer needs.
  void Publish(int position);
  // Moves to the furthest hit after `position` and no later than `limit`. Gives where it now is.
  int Adopt(int position, int limit);
  // The next prefix after `position`, and no later than `limit`, that it would leave a hit at.
  const Prefix* NextGoal(int position, int limit) const;

  // The rows before `position` that its next batch must compute again. They are guesses that proved
  // right, which the recurrent state could not take in before that was known.
  int RowsToReplay(int position) const { return state_ ? position - state_->position() : 0; }
  // One batch should take it no further than this on its way to `end`.
  int LimitEnd(int end) const { return state_ ? state_->LimitEnd(path_, end) : end; }
  // Whether it starts from a snapshot that others hold too.
  bool shares_state() const { return state_ && state_->is_shared(); }

  // The most that it takes from the pool on its way to `end`, in as many batches as it needs.
  int PagesToReach(int end) const;
  // Without these too, it uses up the snapshot that it starts from.
  int PagesToKeepSnapshot() const { return state_ ? state_->PagesToKeepSnapshot() : 0; }
  // What one batch takes that ends there.
  int PagesShortOf(int end) const;
  // Requires that the pool has PagesShortOf(end).
  void GrowTo(int end);
  // Grows a sequence that has grown in this step as far as the pool allows, and says how far.
  int GrowTowards(int end);
  // Gives back the pages of wrong guesses.
  void ShrinkTo(int end);

  // Names its pages, and its state. The rows from `guesses_begin` on leave no trace in the state.
  void AppendTo(Batch& batch, int guesses_begin);

  // Publishes as much as it can, and then holds no page.
  void Leave(int position);
  // Takes all that is cached of its tokens out of the index, whoever computed it, and then holds no
  // page. Other sequences keep what they hold.
  void Withdraw();

 private:
  int FurthestHit(int last) const;
  int tables() const { return static_cast<int>(tables_.size()); }
  void Clear();

  SharedCache& cache_;
  PrefixPath path_;
  absl::InlinedVector<PageTable, 1> tables_;  // All end at the same page.
  std::optional<RecurrentState> state_;
  int boundary_ = 0;  // That the tables were last moved to.
};

}  // namespace weft
