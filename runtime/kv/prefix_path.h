#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "runtime/kv/shared_cache.h"

namespace weft {

// How far a hit at the end of a reply may lie from its last boundary.
inline constexpr int kWaypointPages = 4;

// One sequence's way through the index: a prefix for each full page of its tokens, computed or not.
// So the tree shows where prompts part ways before any of them has run.
//
// A *boundary* is a position at the end of a page, counted in pages. A hit is always at one. Behind
// a window or a recurrent state it takes memory to keep a hit possible, so the path also says which
// boundaries deserve that.
class PrefixPath {
 public:
  // Only paths with the same salt meet.
  PrefixPath(SharedCache& cache, std::string salt, int prompt_length);
  PrefixPath(const PrefixPath&) = delete;
  PrefixPath& operator=(const PrefixPath&) = delete;
  ~PrefixPath() { Clear(); }

  // The last boundary.
  int size() const { return static_cast<int>(prefixes_.size()); }
  // For a boundary from 1 through the last.
  Prefix& operator[](int boundary) const { return *prefixes_[boundary - 1]; }

  // Follows the sequence's tokens to their last full page.
  void Trace(std::span<const int32_t> tokens);
  void Clear();

  // Notes that the sequence has skipped to a hit.
  void StartFrom(int boundary);

  // Whether a later request is likely to start there: near the end of a prompt that is being
  // served, where sequences part ways, and at coarse intervals.
  bool IsLandmark(int boundary) const;
  // Adds the latest waypoints to those. A reply may end at any time, so it has a waypoint every few
  // pages, and the snapshot of each replaces that of the one before.
  bool WantsSnapshot(int boundary) const;
  // Whether there is a snapshot that is worth its room.
  bool HasDearSnapshot(int boundary) const;
  // Puts a state into the index, and judges what it is worth. Requires that there is none there.
  void AddSnapshot(int boundary, int32_t block);
  // Notes that the sequence has computed up to there, which may outdate a waypoint's snapshot.
  void Pass(int boundary);
  // Counts what is cached for the end of the prompt as just used, so that it outlasts a long reply.
  void Refresh();

  // Takes all that is cached along the path out of the index, whoever computed it, and hides every
  // prefix with the same first page.
  void Withdraw();
  bool is_withdrawn() const { return !prefixes_.empty() && prefixes_.front()->withdrawn; }

 private:
  bool IsWaypoint(int boundary) const;
  int32_t SnapshotAt(int boundary) const {
    return (*this)[boundary].blocks[cache_.snapshot_part()];
  }
  void RefreshHit(int boundary);

  SharedCache& cache_;
  const std::string salt_;
  // Boundaries, or 0 for none.
  const int prompt_end_;
  int question_;  // Before the last few hundred tokens of a long prompt.
  int start_ = 0;
  const int interval_;
  std::vector<Prefix*> prefixes_;
};

}  // namespace weft
