#include "tests/gpusim/checks/shared_races.h"

#include "tests/gpusim/failure.h"

namespace weft::gpusim {

void SharedRaces::BeginBlock(size_t shared_bytes) {
  if (cells_.size() <= shared_bytes / kCellBytes) cells_.resize(shared_bytes / kCellBytes + 1);
  for (WarpCopies& copies : copies_) {
    for (const Copy& copy : copies.pending) cells_[copy.access.address / kCellBytes].in_flight = 0;
    copies.pending.clear();
  }
}

inline SharedRaces::Record SharedRaces::RecordOf(const Access& access) const {
  return {ordering_.Now(access.thread.warp, Bit(access.thread.lane)), access.instruction,
          BytesOf(access)};
}

inline SharedRaces::Cell& SharedRaces::Open(const Access& access) {
  Cell& cell = cells_[access.address / kCellBytes];
  if (cell.in_flight & BytesOf(access)) [[unlikely]] {
    throw Failure{FaultKind::kMissingWait,
                  Format("thread %d uses shared address %u before a wait for the copy to it",
                         access.thread.index(), access.address),
                  cell.copy_instruction};
  }
  if (cell.floor != ordering_.floor()) {
    cell.floor = ordering_.floor();
    cell.writes.clear();
    cell.reads.clear();
  }
  return cell;
}

inline void SharedRaces::Check(const Record& earlier, const char* did, const Access& access) const {
  if ((earlier.bytes & BytesOf(access)) == 0) return;
  if (earlier.by_warp && earlier.moment.warp == access.thread.warp) return;
  const Mask unordered = ordering_.UnorderedLanes(earlier.moment, access.thread);
  if (unordered == 0) [[likely]]
    return;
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

void SharedRaces::Read(const Access& access, bool by_warp) {
  Cell& cell = Open(access);
  for (const Record& write : cell.writes) Check(write, "wrote", access);
  Record record = RecordOf(access);
  record.by_warp = by_warp;
  Remember(cell.reads, record, access.thread);
}

// Whatever is ordered after this write is ordered after those records too, so they can go.
SharedRaces::Cell& SharedRaces::Overwrite(const Access& access, bool same_value) {
  Cell& cell = Open(access);
  const auto retire = [&](std::vector<Record>& records, const char* did, bool harmless) {
    for (Record& record : records) {
      if (!harmless || record.atomic) Check(record, did, access);
      record.bytes &= ~BytesOf(access);
    }
    std::erase_if(records, [](const Record& record) { return record.bytes == 0; });
  };
  retire(cell.reads, "read", false);
  retire(cell.writes, "wrote", same_value);
  return cell;
}

void SharedRaces::Write(const Access& access, bool same_value) {
  Overwrite(access, same_value).writes.push_back(RecordOf(access));
}

void SharedRaces::Atomic(const Access& access) {
  Cell& cell = Open(access);
  for (const Record& read : cell.reads) Check(read, "read", access);
  for (const Record& write : cell.writes) {
    if (!write.atomic) Check(write, "wrote", access);
  }
  Record record = RecordOf(access);
  record.atomic = true;
  Remember(cell.writes, record, access.thread);
}

void SharedRaces::BeginCopy(const Access& access) {
  Cell& cell = Overwrite(access, false);
  cell.in_flight |= BytesOf(access);
  cell.copy_instruction = access.instruction;
  WarpCopies& copies = copies_[access.thread.warp];
  copies.pending.push_back({access, copies.committed[access.thread.lane]});
}

void SharedRaces::CommitCopies(int warp, Mask lanes) {
  ForEachLane(lanes, [&](int lane) { ++copies_[warp].committed[lane]; });
}

// To other threads, a copy is a write that its own thread makes as it waits.
void SharedRaces::AwaitCopies(int warp, Mask lanes, uint32_t groups_left) {
  WarpCopies& copies = copies_[warp];
  size_t kept = 0;
  for (const Copy& copy : copies.pending) {
    const Access& access = copy.access;
    const int lane = access.thread.lane;
    if ((lanes & Bit(lane)) && copies.committed[lane] - copy.group > groups_left) {
      cells_[access.address / kCellBytes].in_flight &= ~BytesOf(access);
      Open(access).writes.push_back(RecordOf(access));
    } else {
      copies.pending[kept++] = copy;
    }
  }
  copies.pending.resize(kept);
}

}  // namespace weft::gpusim
