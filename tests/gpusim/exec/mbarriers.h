// The mbarriers of a block. One's state is kept here, and its 8 bytes of shared memory hold only
// its number.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "tests/gpusim/checks/async_proxy.h"
#include "tests/gpusim/checks/ordering.h"
#include "tests/gpusim/exec/block_memory.h"

namespace weft::gpusim {

struct Mbarrier {
  uint32_t address = 0;
  Moment initialized;
  int init_instruction = 0;
  int64_t count = 0;

  int64_t phase = 0;
  int64_t missing_arrivals = 0;
  int64_t missing_bytes = 0;  // Below zero if a copy comes before it is expected.

  // What the present phase has gathered, and what a wait for the one before it learns.
  Ordering::View released;
  std::vector<AsyncProxy::Id> copies;
  Ordering::View published;
  std::vector<AsyncProxy::Id> delivered;

  std::string Describe() const;
};

class Mbarriers {
 public:
  Mbarriers(BlockMemory& memory, Ordering& ordering) : memory_(memory), ordering_(ordering) {}

  void BeginBlock() { mbarriers_.clear(); }

  // Returns what shared memory is to hold.
  uint64_t Create(Thread thread, uint32_t address, uint32_t count, int instruction);
  Mbarrier& Find(Thread thread, SharedAddress address);

  // The caller releases what the thread did.
  void Arrive(Mbarrier& mbarrier, uint32_t count);
  void ExpectBytes(Mbarrier& mbarrier, int64_t bytes);
  void Deliver(Mbarrier& mbarrier, AsyncProxy::Id copy, uint32_t bytes);
  // Whether the last phase of this parity has ended. If so, the lanes acquire it.
  bool Test(const Mbarrier& mbarrier, uint32_t parity, int warp, Mask lanes);

  int64_t phases_ended() const { return phases_ended_; }

 private:
  void EndPhaseIfComplete(Mbarrier& mbarrier);

  BlockMemory& memory_;
  Ordering& ordering_;
  std::deque<Mbarrier> mbarriers_;
  int64_t phases_ended_ = 0;
};

}  // namespace weft::gpusim
