// Finds uses of global memory that another thread wrote earlier in the same launch.
//
// Within a block, a barrier must lie between. Between blocks, the writer must pass a fence and then
// an atomic, and the user an atomic on that address and then a fence; a load that bypasses L1 needs
// no second fence. Barriers may hand each step to another thread of the block.
//
// Reads are not remembered: a write after another block's read shows when the shuffle runs the two
// blocks the other way round.
#pragma once

#include <array>
#include <cstdint>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "tests/gpusim/checks/ordering.h"
#include "tests/gpusim/exec/global_memory.h"
#include "tests/gpusim/exec/instruction.h"

namespace weft::gpusim {

class GlobalRaces {
 public:
  // One thread's aligned access of at most 16 bytes.
  struct Access {
    Thread thread;
    uint64_t address = 0;
    uint32_t bytes = 0;
    const Instruction& instruction;
  };

  explicit GlobalRaces(const Ordering& ordering) : ordering_(ordering) {}

  void BeginLaunch();
  void BeginBlock(int64_t block);

  void Read(const Access& access) {
    const size_t allocation = GlobalMemory::NumberOf(access.address);
    if (allocation < written_.size() && written_[allocation]) CheckRead(access);
  }
  void Write(const Access& access, bool same_value);
  void Atomic(const Access& access);
  void Fence(int warp, Mask lanes);

 private:
  static constexpr uint64_t kPageBytes = 512;
  using Page = std::array<uint32_t, kPageBytes>;  // For each byte, an index into stores_, or 0.

  struct Store {
    Moment moment;
    int64_t block = 0;
    int instruction = 0;
    bool atomic = false;
  };

  struct Fenced {
    Moment moment;
    Ordering::View view;
    size_t stores = 0;  // How many there were by then.
  };

  // The fences that came before an atomic.
  struct Release {
    uint64_t address = 0;
    std::vector<Fenced> fences;
  };

  struct Acquisition {
    Moment moment;
    std::vector<Moment> fences;  // Those that came after it.
  };

  uint32_t* StampsAt(uint64_t address, bool create);
  void CheckRead(const Access& access);
  void CheckAgainst(const uint32_t* stamps, const Access& access, bool same_value) const;
  bool IsPublished(uint32_t stamp, const Access& access) const;
  void Acquire(const Access& access);
  void Publish(const Access& access);

  const Ordering& ordering_;
  std::vector<uint8_t> written_;  // For each allocation.
  std::unordered_map<uint64_t, Page> pages_;
  uint64_t last_page_number_ = 0;
  Page* last_page_ = nullptr;
  std::vector<Store> stores_;
  std::unordered_map<int64_t, std::vector<Release>> releases_;  // By block.
  std::unordered_set<uint64_t> released_addresses_;

  int64_t block_ = 0;
  std::vector<Fenced> fences_;
  std::unordered_multimap<uint64_t, Acquisition> acquisitions_;  // By address.
};

}  // namespace weft::gpusim
