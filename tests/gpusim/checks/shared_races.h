// Finds races in shared memory, and uses of bytes that a cp.async has yet to deliver. Lanes run in
// lockstep here, but are checked as the independent threads that they are on a GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tests/gpusim/checks/async_proxy.h"
#include "tests/gpusim/checks/ordering.h"
#include "tests/gpusim/exec/launch.h"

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

  SharedRaces(const Ordering& ordering, AsyncProxy& proxy) : ordering_(ordering), proxy_(proxy) {}

  void BeginLaunch(const Launch& launch);
  void BeginBlock(size_t shared_bytes);

  // A read `by_warp` (ldmatrix) has ended before any lane of that warp goes on.
  void Read(int warp, Mask lanes, const Lanes& addresses, const Instruction& instruction,
            bool by_warp);
  // Threads may write one value to one place together.
  void Write(const Access& access, bool same_value);
  void Atomic(const Access& access);
  // A wgmma's or a bulk copy's use of one cell.
  void UseAsync(AsyncProxy::Id id, uint32_t address);

  void BeginCopies(int warp, Mask lanes, const Lanes& addresses, const Instruction& instruction);
  void CommitCopies(int warp, Mask lanes);
  void AwaitCopies(int warp, Mask lanes, uint32_t groups_left);

 private:
  using Bytes = uint16_t;  // A bit for each byte of a cell.

  struct Record {
    Moment moment;
    int instruction = 0;
    Bytes bytes = 0;
    bool atomic = false;
    bool by_warp = false;
  };

  // What has happened to 16 bytes since the last barrier of the whole block.
  struct History {
    std::vector<Record> writes;
    std::vector<Record> reads;
  };

  // The little that most accesses look at. A time is that of the last barrier before the event.
  struct Cell {
    Time recorded = 0;
    Time read_logged = 0;
    Time copy_logged = 0;
    Bytes in_flight = 0;
    int copy_instruction = 0;
  };

  // Few reads and few finished copies meet another access before the next barrier, so they wait in
  // a log, and enter the histories only when one does.
  struct WarpAccess {
    Lanes addresses;
    Moment moment;
    int instruction = 0;
    uint32_t bytes = 0;
    bool by_warp = false;
    bool is_copy = false;

    Access Of(int lane) const {
      return {{moment.warp, lane}, addresses.word[lane], bytes, instruction};
    }
  };

  struct Copy {
    WarpAccess access;
    Lanes groups;
  };

  struct WarpCopies {
    std::vector<Copy> pending;
    Lanes committed = {};
  };

  static Bytes BytesOf(const Access& access) {
    return ((1u << access.bytes) - 1) << (access.address % kCellBytes);
  }

  void CheckArrived(const Access& access) const;
  History& HistoryAt(uint32_t address);
  void Log(const WarpAccess& access);
  void RecordLog();
  void CheckRead(const Access& access);
  void NoteStore(const Access& access);
  bool PrepareWrite(const Access& access);
  void Overwrite(const Access& access, bool same_value);
  void Check(const Record& earlier, const char* did, const Access& access) const;
  void Remember(std::vector<Record>& records, const Record& record, Thread thread) const;

  const Ordering& ordering_;
  AsyncProxy& proxy_;
  bool enabled_ = true;
  bool uses_proxy_ = false;
  std::vector<Cell> cells_;
  std::vector<History> histories_;
  std::vector<WarpAccess> log_;
  WarpCopies copies_[kMaxWarps];
};

}  // namespace weft::gpusim
