// Checks the uses of shared memory by wgmmas and bulk copies, which PTX calls the async proxy.
//
// Such an operation runs beside the threads. It has ended for a thread that has waited for it, and
// for any that is ordered after such a wait. It sees what ordinary instructions stored only if a
// fence.proxy.async is ordered between the store and itself.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "tests/gpusim/checks/ordering.h"

namespace weft::gpusim {

inline constexpr int kWarpgroupWarps = 4;
inline constexpr uint32_t kCellBytes = 16;  // The least that an operation uses.

class AsyncProxy {
 public:
  using Id = uint32_t;  // Of an operation. They rise from block to block.

  enum class Kind { kWgmma, kBulkLoad, kBulkStore };  // Only a load writes to shared memory.

  struct Operation {
    Kind kind = Kind::kWgmma;
    Mask warps = 0;  // It was issued by this lane of each of these warps.
    int lane = 0;
    int instruction = 0;
    Ordering::View issuers;  // A wgmma cannot end before all its warps have come this far.
    std::vector<Moment> waits;
  };

  explicit AsyncProxy(Ordering& ordering) : ordering_(ordering) {}

  void BeginBlock(size_t shared_bytes);

  // A wgmma or a bulk store joins its issuers' open groups. A load is waited for on an mbarrier.
  Id Begin(Kind kind, Mask warps, int lane, int instruction);
  const Operation& operation(Id id) const { return operations_[id - first_]; }
  void NoteWait(Id id, int warp, Mask lanes);

  // The groups of wgmmas belong to lane 0.
  void Commit(Kind kind, Thread thread);
  void Await(Kind kind, Thread thread, size_t groups_left);
  void CheckExit(int warp, Mask lanes) const;

  void Fence(int warp, Mask lanes);

  // Any access, by an operation or not, must follow the operations that it conflicts with.
  void CheckRead(Thread thread, uint32_t address) const;
  void CheckWrite(Thread thread, uint32_t address) const;
  void NoteStore(Thread thread, uint32_t address, int instruction);

  // These are for an operation's accesses.
  void CheckFenced(Thread thread, uint32_t address) const;
  void NoteUse(Id id, uint32_t address);
  // The warps whose operations have read the cell since it last changed, and so may again.
  Mask ReadersOf(uint32_t address) const { return cells_[address / kCellBytes].readers; }

 private:
  static constexpr int kWarpgroups = kMaxWarps / kWarpgroupWarps;

  struct Cell {
    Id write = 0;
    Id reads[kWarpgroups + 1] = {};  // The last by each warpgroup, and by a bulk store.
    Mask readers = 0;
    int store_instruction = 0;
    Moment store;  // The last ordinary one.
  };

  struct Fenced {
    Moment moment;
    Ordering::View view;
  };

  // The last is the open one.
  using Groups = std::deque<std::vector<Id>>;

  Groups& GroupsOf(Kind kind, Thread thread);
  void CheckEnded(Id id, Thread thread, uint32_t address) const;

  Ordering& ordering_;
  Time began_ = 0;
  Id first_ = 1;
  std::vector<Operation> operations_;
  std::vector<Cell> cells_;
  std::vector<Fenced> fences_;
  std::map<std::pair<Kind, int>, Groups> groups_[kMaxWarps];  // By kind and lane.
};

}  // namespace weft::gpusim
