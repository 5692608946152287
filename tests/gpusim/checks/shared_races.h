// Finds races in shared memory, and uses of bytes that a cp.async has yet to deliver. Lanes run in
// lockstep here, but are checked as the independent threads that they are on a GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tests/gpusim/checks/ordering.h"

namespace weft::gpusim {

class SharedRaces {
 public:
  // One thread's aligned access of at most 16 bytes.
  struct Access {
    Thread thread;
    uint32_t address = 0;
    uint32_t bytes = 0;
    int instruction = 0;
  };

  explicit SharedRaces(const Ordering& ordering) : ordering_(ordering) {}

  void BeginBlock(size_t shared_bytes);

  // A read `by_warp` (ldmatrix) has ended before any lane of that warp goes on.
  void Read(const Access& access, bool by_warp);
  // Threads may write one value to one place together.
  void Write(const Access& access, bool same_value);
  void Atomic(const Access& access);

  void BeginCopy(const Access& access);
  void CommitCopies(int warp, Mask lanes);
  void AwaitCopies(int warp, Mask lanes, uint32_t groups_left);

 private:
  static constexpr uint32_t kCellBytes = 16;
  using Bytes = uint16_t;  // A bit for each byte of a cell.

  struct Record {
    Moment moment;
    int instruction = 0;
    Bytes bytes = 0;
    bool atomic = false;
    bool by_warp = false;
  };

  // What has happened to 16 bytes since the last barrier of the whole block.
  struct Cell {
    Time floor = 0;
    Bytes in_flight = 0;
    int copy_instruction = 0;
    std::vector<Record> writes;
    std::vector<Record> reads;
  };

  struct Copy {
    Access access;
    uint32_t group = 0;
  };

  struct WarpCopies {
    std::vector<Copy> pending;
    uint32_t committed[kLanes] = {};
  };

  static Bytes BytesOf(const Access& access) {
    return ((1u << access.bytes) - 1) << (access.address % kCellBytes);
  }

  Record RecordOf(const Access& access) const;
  Cell& Open(const Access& access);
  Cell& Overwrite(const Access& access, bool same_value);
  void Check(const Record& earlier, const char* did, const Access& access) const;
  void Remember(std::vector<Record>& records, const Record& record, Thread thread) const;

  const Ordering& ordering_;
  std::vector<Cell> cells_;
  WarpCopies copies_[kMaxWarps];
};

}  // namespace weft::gpusim
