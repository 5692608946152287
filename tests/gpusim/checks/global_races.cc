#include "tests/gpusim/checks/global_races.h"

#include <algorithm>
#include <cinttypes>

#include "tests/gpusim/failure.h"

namespace weft::gpusim {

void GlobalRaces::BeginLaunch() {
  written_.clear();
  pages_ = {};
  last_page_number_ = 0;
  stores_.assign(1, {});
  releases_.clear();
  released_addresses_.clear();
}

void GlobalRaces::BeginBlock(int64_t block) {
  block_ = block;
  fences_.clear();
  acquisitions_.clear();
}

uint32_t* GlobalRaces::StampsAt(uint64_t address, bool create) {
  const uint64_t number = address / kPageBytes;
  if (number != last_page_number_ || (create && last_page_ == nullptr)) {
    const auto page = create ? pages_.try_emplace(number).first : pages_.find(number);
    last_page_number_ = number;
    last_page_ = page == pages_.end() ? nullptr : &page->second;
  }
  return last_page_ == nullptr ? nullptr : last_page_->data() + address % kPageBytes;
}

bool GlobalRaces::IsPublished(uint32_t stamp, const Access& access) const {
  const Moment& store = stores_[stamp].moment;
  const auto covers = [&](const Fenced& fence) {
    const bool own = fence.moment.warp == store.warp && (fence.moment.lanes & store.lanes);
    return stamp < fence.stores && (own || fence.view.UnknownLanes(store) == 0);
  };
  const auto seen = [&](const Moment& moment) {
    return ordering_.AnyPrecedes(moment, access.thread);
  };
  const bool uncached = access.instruction.memory.coherence != Coherence::kPlain;
  const auto acquired = [&](const auto& entry) {
    return uncached ? seen(entry.second.moment) : std::ranges::any_of(entry.second.fences, seen);
  };
  const auto releases = releases_.find(stores_[stamp].block);
  if (releases == releases_.end()) return false;
  return std::ranges::any_of(releases->second, [&](const Release& release) {
    const auto [first, last] = acquisitions_.equal_range(release.address);
    return std::any_of(first, last, acquired) && std::ranges::any_of(release.fences, covers);
  });
}

void GlobalRaces::CheckAgainst(const uint32_t* stamps, const Access& access,
                               bool same_value) const {
  const Coherence coherence = access.instruction.memory.coherence;
  for (uint32_t i = 0; i < access.bytes; ++i) {
    if (stamps[i] == 0 || (i > 0 && stamps[i] == stamps[i - 1])) continue;
    const Store& store = stores_[stamps[i]];
    if (store.atomic && coherence == Coherence::kAtomic) continue;
    const char* problem = nullptr;
    if (coherence == Coherence::kReadOnly) {
      problem = "through the read-only cache, though";
    } else if (store.block != block_) {
      if (!IsPublished(stamps[i], access)) problem = "with no fence and atomic on each side since";
    } else if (!same_value && !ordering_.Precedes(store.moment, access.thread)) {
      problem = "with no barrier since";
    }
    if (problem == nullptr) continue;
    const Thread other = {store.moment.warp, std::countr_zero(store.moment.lanes)};
    throw Failure{
        FaultKind::kGlobalRace,
        Format("thread %d uses global offset %zu %s thread %d of block %" PRId64 " wrote it",
               access.thread.index(), GlobalMemory::OffsetOf(access.address), problem,
               other.index(), store.block),
        store.instruction};
  }
}

void GlobalRaces::CheckRead(const Access& access) {
  if (const uint32_t* stamps = StampsAt(access.address, false)) CheckAgainst(stamps, access, false);
  if (access.instruction.memory.coherence == Coherence::kAtomic) Acquire(access);
}

void GlobalRaces::Write(const Access& access, bool same_value) {
  const size_t allocation = GlobalMemory::NumberOf(access.address);
  if (allocation >= written_.size()) written_.resize(allocation + 1);
  written_[allocation] = true;

  const bool atomic = access.instruction.memory.coherence == Coherence::kAtomic;
  uint32_t* stamps = StampsAt(access.address, true);
  CheckAgainst(stamps, access, same_value);
  if (atomic) Publish(access);
  std::fill_n(stamps, access.bytes, stores_.size());
  stores_.push_back({ordering_.Now(access.thread.warp, Bit(access.thread.lane)), block_,
                     access.instruction.index, atomic});
}

void GlobalRaces::Atomic(const Access& access) {
  Acquire(access);
  Write(access, false);
}

void GlobalRaces::Fence(int warp, Mask lanes) {
  const Moment now = ordering_.Now(warp, lanes);
  fences_.push_back({now, ordering_.ViewOf(warp, lanes), stores_.size()});
  for (auto& entry : acquisitions_) {
    Acquisition& acquisition = entry.second;
    Moment after = ordering_.Now(warp, 0);
    ForEachLane(lanes, [&](int lane) {
      if (ordering_.Precedes(acquisition.moment, {warp, lane})) after.lanes |= Bit(lane);
    });
    if (after.lanes != 0) acquisition.fences.push_back(after);
  }
}

void GlobalRaces::Acquire(const Access& access) {
  if (!released_addresses_.contains(access.address)) return;
  Acquisition acquisition{ordering_.Now(access.thread.warp, Bit(access.thread.lane))};
  if (access.instruction.memory.acquires) acquisition.fences.push_back(acquisition.moment);
  acquisitions_.emplace(access.address, std::move(acquisition));
}

void GlobalRaces::Publish(const Access& access) {
  const Thread thread = access.thread;
  Release release{access.address};
  for (Fenced fence : fences_) {
    fence.moment.lanes &= ~ordering_.UnorderedLanes(fence.moment, thread);
    if (fence.moment.lanes != 0) release.fences.push_back(fence);
  }
  if (access.instruction.memory.releases) {
    release.fences.push_back({ordering_.Now(thread.warp, Bit(thread.lane)),
                              ordering_.ViewOf(thread.warp, Bit(thread.lane)), stores_.size()});
  }
  if (release.fences.empty()) return;
  releases_[block_].push_back(std::move(release));
  released_addresses_.insert(access.address);
}

}  // namespace weft::gpusim
