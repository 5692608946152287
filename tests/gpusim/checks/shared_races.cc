#include "tests/gpusim/checks/shared_races.h"

#include <algorithm>

#include "tests/gpusim/failure.h"

namespace weft::gpusim {

void SharedRaces::BeginLaunch(const Launch& launch) {
  enabled_ = !launch.allow_shared_races;
  uses_proxy_ = launch.program->uses_async_proxy;
}

void SharedRaces::BeginBlock(size_t shared_bytes) {
  proxy_.BeginBlock(uses_proxy_ ? shared_bytes : 0);
  cells_.resize(std::max(cells_.size(), shared_bytes / kCellBytes + 1));
  histories_.resize(cells_.size());
  for (WarpCopies& copies : copies_) {
    for (const auto& [copy, groups] : copies.pending) {
      ForEachLane(copy.moment.lanes,
                  [&](int lane) { cells_[copy.Of(lane).address / kCellBytes].in_flight = 0; });
    }
    copies.pending.clear();
  }
}

inline void SharedRaces::CheckArrived(const Access& access) const {
  const Cell& cell = cells_[access.address / kCellBytes];
  if ((cell.in_flight & BytesOf(access)) == 0) [[likely]]
    return;
  throw Failure{FaultKind::kMissingWait,
                Format("thread %d uses shared address %u before a wait for the copy to it",
                       access.thread.index(), access.address),
                cell.copy_instruction};
}

inline SharedRaces::History& SharedRaces::HistoryAt(uint32_t address) {
  History& history = histories_[address / kCellBytes];
  Time& recorded = cells_[address / kCellBytes].recorded;
  if (recorded != ordering_.floor()) {
    recorded = ordering_.floor();
    history.writes.clear();
    history.reads.clear();
  }
  return history;
}

inline void SharedRaces::Check(const Record& earlier, const char* did, const Access& access) const {
  if ((earlier.bytes & BytesOf(access)) == 0) return;
  if (earlier.by_warp && earlier.moment.warp == access.thread.warp) return;
  const Mask unordered = ordering_.UnorderedLanes(earlier.moment, access.thread);
  if (unordered == 0) [[likely]]
    return;
  const Moment whole_warp = {earlier.moment.time, kAllLanes, earlier.moment.warp};
  if (earlier.by_warp && ordering_.AnyPrecedes(whole_warp, access.thread)) return;
  const Thread other = {earlier.moment.warp, std::countr_zero(unordered)};
  throw Failure{
      FaultKind::kSharedRace,
      Format("thread %d uses shared address %u with no %s since thread %d %s it",
             access.thread.index(), access.address,
             other.warp == access.thread.warp ? "__syncwarp" : "barrier", other.index(), did),
      earlier.instruction};
}

// A warp runs from one barrier to the next, so its recent records are the last ones.
inline void SharedRaces::Remember(std::vector<Record>& records, const Record& record,
                                  Thread thread) const {
  for (auto old = records.rbegin(); old != records.rend(); ++old) {
    if (old->moment.warp != thread.warp) break;
    if (old->bytes != record.bytes || old->atomic != record.atomic ||
        old->by_warp != record.by_warp) {
      continue;
    }
    if (old->moment.time == record.moment.time) {
      old->moment.lanes |= record.moment.lanes;
      return;
    }
    if (record.by_warp || ordering_.Precedes(old->moment, thread)) {
      *old = record;
      return;
    }
  }
  records.push_back(record);
}

void SharedRaces::RecordLog() {
  for (const WarpAccess& logged : log_) {
    if (logged.moment.time < ordering_.floor()) continue;
    ForEachLane(logged.moment.lanes, [&](int lane) {
      const Access access = logged.Of(lane);
      const Moment moment = {logged.moment.time, Bit(lane), logged.moment.warp};
      const Record record = {moment, logged.instruction, BytesOf(access), false, logged.by_warp};
      History& history = HistoryAt(access.address);
      logged.is_copy ? history.writes.push_back(record)
                     : Remember(history.reads, record, access.thread);
      Cell& cell = cells_[access.address / kCellBytes];
      cell.read_logged = cell.copy_logged = 0;
    });
  }
  log_.clear();
}

void SharedRaces::Log(const WarpAccess& access) {
  constexpr size_t kLongestLog = 4096;
  const bool stale = !log_.empty() && log_.back().moment.time < ordering_.floor();
  if (stale || log_.size() == kLongestLog) RecordLog();
  log_.push_back(access);
}

inline void SharedRaces::CheckRead(const Access& access) {
  if (uses_proxy_) proxy_.CheckRead(access.thread, access.address);
  const Cell& cell = cells_[access.address / kCellBytes];
  if (cell.copy_logged == ordering_.floor()) RecordLog();
  if (cell.in_flight == 0 && cell.recorded != ordering_.floor()) return;
  CheckArrived(access);
  for (const Record& write : HistoryAt(access.address).writes) Check(write, "wrote", access);
}

void SharedRaces::Read(int warp, Mask lanes, const Lanes& addresses, const Instruction& instruction,
                       bool by_warp) {
  if (!enabled_) return;
  const WarpAccess read = {addresses, ordering_.Now(warp, lanes), instruction.index,
                           instruction.memory.bytes, by_warp};
  const Time floor = ordering_.floor();
  ForEachLane(lanes, [&](int lane) {
    const Cell& cell = cells_[addresses.word[lane] / kCellBytes];
    const bool quiet = cell.in_flight == 0 && std::max(cell.copy_logged, cell.recorded) != floor;
    if (!quiet || uses_proxy_) CheckRead(read.Of(lane));
  });
  Log(read);
  ForEachLane(lanes,
              [&](int lane) { cells_[addresses.word[lane] / kCellBytes].read_logged = floor; });
}

inline void SharedRaces::NoteStore(const Access& access) {
  if (uses_proxy_) proxy_.NoteStore(access.thread, access.address, access.instruction);
}

// Returns whether the cell has a history.
inline bool SharedRaces::PrepareWrite(const Access& access) {
  if (uses_proxy_) proxy_.CheckWrite(access.thread, access.address);
  CheckArrived(access);
  const Cell& cell = cells_[access.address / kCellBytes];
  if (std::max(cell.read_logged, cell.copy_logged) == ordering_.floor()) RecordLog();
  return cell.recorded == ordering_.floor();
}

// Whatever is ordered after this write is ordered after those records too, so they can go.
void SharedRaces::Overwrite(const Access& access, bool same_value) {
  const auto retire = [&](std::vector<Record>& records, const char* did, bool harmless) {
    for (size_t i = records.size(); i-- > 0;) {
      Record& record = records[i];
      if (!harmless || record.atomic) Check(record, did, access);
      record.bytes &= ~BytesOf(access);
      if (record.bytes == 0) records.erase(records.begin() + i);
    }
  };
  History& history = HistoryAt(access.address);
  retire(history.reads, "read", false);
  retire(history.writes, "wrote", same_value);
}

void SharedRaces::Write(const Access& access, bool same_value) {
  if (!enabled_) return;
  if (PrepareWrite(access)) Overwrite(access, same_value);
  NoteStore(access);
  const Moment now = ordering_.Now(access.thread.warp, Bit(access.thread.lane));
  HistoryAt(access.address).writes.emplace_back() = {now, access.instruction, BytesOf(access)};
}

void SharedRaces::Atomic(const Access& access) {
  if (!enabled_) return;
  PrepareWrite(access);
  NoteStore(access);
  History& history = HistoryAt(access.address);
  for (const Record& read : history.reads) Check(read, "read", access);
  for (const Record& write : history.writes) {
    if (!write.atomic) Check(write, "wrote", access);
  }
  const Moment now = ordering_.Now(access.thread.warp, Bit(access.thread.lane));
  Remember(history.writes, {now, access.instruction, BytesOf(access), true}, access.thread);
}

void SharedRaces::UseAsync(AsyncProxy::Id id, uint32_t address) {
  if (!enabled_) return;
  const AsyncProxy::Operation& operation = proxy_.operation(id);
  const bool writes = operation.kind == AsyncProxy::Kind::kBulkLoad;
  ForEachLane(operation.warps & ~(writes ? 0 : proxy_.ReadersOf(address)), [&](int warp) {
    const Access access = {{warp, operation.lane}, address, kCellBytes, operation.instruction};
    if (!writes) CheckRead(access);
    if (writes && PrepareWrite(access)) Overwrite(access, false);
    proxy_.CheckFenced(access.thread, address);
  });
  proxy_.NoteUse(id, address);
}

void SharedRaces::BeginCopies(int warp, Mask lanes, const Lanes& addresses,
                              const Instruction& instruction) {
  if (!enabled_) return;
  const WarpAccess copy = {
      addresses, ordering_.Now(warp, lanes), instruction.index, instruction.memory.bytes, false,
      true};
  // First, so that a fault below leaves no byte in flight for the next block.
  copies_[warp].pending.push_back({copy, copies_[warp].committed});
  ForEachLane(lanes, [&](int lane) {
    const Access access = copy.Of(lane);
    if (PrepareWrite(access)) Overwrite(access, false);
    NoteStore(access);
    Cell& cell = cells_[access.address / kCellBytes];
    cell.in_flight |= BytesOf(access);
    cell.copy_instruction = access.instruction;
  });
}

void SharedRaces::CommitCopies(int warp, Mask lanes) {
  for (int lane = 0; lane < kLanes; ++lane) copies_[warp].committed.word[lane] += lanes >> lane & 1;
}

// To other threads, a copy is a write that its own thread makes as it waits.
void SharedRaces::AwaitCopies(int warp, Mask lanes, uint32_t groups_left) {
  WarpCopies& copies = copies_[warp];
  for (Copy& copy : copies.pending) {
    Mask done = 0;
    for (int lane = 0; lane < kLanes; ++lane) {
      done |= Mask{copies.committed.word[lane] - copy.groups.word[lane] > groups_left} << lane;
    }
    done &= lanes & copy.access.moment.lanes;
    if (done == 0) continue;
    copy.access.moment.lanes &= ~done;
    Log(copy.access);
    log_.back().moment = ordering_.Now(warp, done);
    ForEachLane(done, [&](int lane) {
      const Access access = copy.access.Of(lane);
      NoteStore(access);
      Cell& cell = cells_[access.address / kCellBytes];
      cell.in_flight &= ~BytesOf(access);
      cell.copy_logged = ordering_.floor();
    });
  }
  std::erase_if(copies.pending, [](const Copy& copy) { return copy.access.moment.lanes == 0; });
}

}  // namespace weft::gpusim
