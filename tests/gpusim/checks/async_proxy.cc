#include "tests/gpusim/checks/async_proxy.h"

#include <algorithm>

#include "tests/gpusim/failure.h"

namespace weft::gpusim {
namespace {

const char* NameOf(AsyncProxy::Kind kind) {
  return kind == AsyncProxy::Kind::kWgmma ? "wgmma" : "bulk copy";
}

}  // namespace

void AsyncProxy::BeginBlock(size_t shared_bytes) {
  began_ = ordering_.floor();
  first_ += operations_.size();
  operations_.clear();
  fences_.clear();
  for (auto& groups : groups_) groups.clear();
  cells_.resize(std::max(cells_.size(), shared_bytes / kCellBytes + 1));
}

AsyncProxy::Groups& AsyncProxy::GroupsOf(Kind kind, Thread thread) {
  return groups_[thread.warp].try_emplace({kind, thread.lane}, 1).first->second;
}

AsyncProxy::Id AsyncProxy::Begin(Kind kind, Mask warps, int lane, int instruction) {
  const Id id = first_ + operations_.size();
  operations_.push_back({kind, warps, lane, instruction});
  ForEachLane(warps, [&](int warp) {
    if (kind != Kind::kBulkLoad) GroupsOf(kind, {warp, lane}).back().push_back(id);
    if (kind == Kind::kWgmma) ordering_.Release(warp, kAllLanes, operations_.back().issuers);
  });
  return id;
}

void AsyncProxy::NoteWait(Id id, int warp, Mask lanes) {
  operations_[id - first_].waits.push_back(ordering_.Now(warp, lanes));
}

void AsyncProxy::Commit(Kind kind, Thread thread) { GroupsOf(kind, thread).emplace_back(); }

void AsyncProxy::Await(Kind kind, Thread thread, size_t groups_left) {
  const Mask lanes = kind == Kind::kWgmma ? kAllLanes : Bit(thread.lane);
  for (Groups& groups = GroupsOf(kind, thread); groups.size() > groups_left + 1;) {
    for (const Id id : groups.front()) {
      NoteWait(id, thread.warp, lanes);
      if (kind == Kind::kWgmma) ordering_.Acquire(thread.warp, lanes, operation(id).issuers);
    }
    groups.pop_front();
  }
}

void AsyncProxy::CheckExit(int warp, Mask lanes) const {
  for (const auto& [owner, groups] : groups_[warp]) {
    const auto [kind, lane] = owner;
    const auto unfinished = std::ranges::find_if_not(groups, &std::vector<Id>::empty);
    if ((lanes & Bit(lane)) == 0 || unfinished == groups.end()) continue;
    throw Failure{
        FaultKind::kMissingWait,
        Format("thread %d exits before a wait for its %s", warp * kLanes + lane, NameOf(kind)),
        operation(unfinished->front()).instruction};
  }
}

void AsyncProxy::Fence(int warp, Mask lanes) {
  fences_.push_back({ordering_.Tick(warp, lanes), ordering_.ViewOf(warp, lanes)});
}

void AsyncProxy::CheckEnded(Id id, Thread thread, uint32_t address) const {
  if (id < first_) return;
  const Operation& earlier = operation(id);
  // The thread's own wait is most likely the last.
  for (auto wait = earlier.waits.rbegin(); wait != earlier.waits.rend(); ++wait) {
    if (wait->warp == thread.warp && (wait->lanes & Bit(thread.lane))) return;
  }
  for (const Moment& wait : earlier.waits) {
    if (ordering_.AnyPrecedes(wait, thread)) return;
  }
  throw Failure{
      FaultKind::kMissingWait,
      Format("thread %d uses shared address %u before a wait for the %s that %s it", thread.index(),
             address, NameOf(earlier.kind), earlier.kind == Kind::kBulkLoad ? "writes" : "reads"),
      earlier.instruction};
}

void AsyncProxy::CheckRead(Thread thread, uint32_t address) const {
  CheckEnded(cells_[address / kCellBytes].write, thread, address);
}

void AsyncProxy::CheckWrite(Thread thread, uint32_t address) const {
  for (const Id read : cells_[address / kCellBytes].reads) CheckEnded(read, thread, address);
  CheckRead(thread, address);
}

void AsyncProxy::NoteStore(Thread thread, uint32_t address, int instruction) {
  Cell& cell = cells_[address / kCellBytes];
  cell.store = ordering_.Now(thread.warp, Bit(thread.lane));
  cell.store_instruction = instruction;
  cell.readers = 0;
}

void AsyncProxy::CheckFenced(Thread thread, uint32_t address) const {
  const Cell& cell = cells_[address / kCellBytes];
  const Moment& store = cell.store;
  if (store.time < began_) return;
  const auto lies_between = [&](const Fenced& fence) {
    Moment after_store = fence.moment;
    if (fence.view.UnknownLanes(store) != 0) {
      after_store.lanes &= after_store.warp == store.warp ? store.lanes : 0;
    }
    return ordering_.AnyPrecedes(after_store, thread);
  };
  const auto later = std::ranges::partition_point(
      fences_, [&](const Fenced& fence) { return fence.moment.time <= store.time; });
  if (std::any_of(later, fences_.end(), lies_between)) return;
  throw Failure{
      FaultKind::kMissingFence,
      Format("thread %d uses shared address %u with no fence.proxy.async since thread %d wrote it",
             thread.index(), address, store.warp * kLanes + std::countr_zero(store.lanes)),
      cell.store_instruction};
}

void AsyncProxy::NoteUse(Id id, uint32_t address) {
  Cell& cell = cells_[address / kCellBytes];
  const Operation& user = operation(id);
  if (user.kind == Kind::kBulkLoad) {
    cell = {.write = id};
    return;
  }
  const int warpgroup = std::countr_zero(user.warps) / kWarpgroupWarps;
  cell.reads[user.kind == Kind::kWgmma ? warpgroup : kWarpgroups] = id;
  cell.readers |= user.warps;
}

}  // namespace weft::gpusim
