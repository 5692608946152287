#include "tests/gpusim/exec/mbarriers.h"

#include <cinttypes>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "tests/gpusim/failure.h"

namespace weft::gpusim {
namespace {

constexpr uint64_t kFirstMbarrier = 0x7261626D00000000;
constexpr int64_t kMostInMbarrier = (1 << 20) - 1;  // Of arrivals, and of bytes.

}  // namespace

std::string Mbarrier::Describe() const {
  return Format("the mbarrier at shared address %u, whose phase %" PRId64 " lacks %" PRId64
                " arrivals and %" PRId64 " bytes",
                address, phase, missing_arrivals, missing_bytes);
}

uint64_t Mbarriers::Create(Thread thread, uint32_t address, uint32_t count, int instruction) {
  if (count == 0 || count > kMostInMbarrier) {
    Fail(FaultKind::kBadMbarrier, "an mbarrier cannot count %u arrivals", count);
  }
  mbarriers_.push_back({.address = address,
                        .initialized = ordering_.Now(thread.warp, Bit(thread.lane)),
                        .init_instruction = instruction,
                        .count = count,
                        .missing_arrivals = count});
  return kFirstMbarrier + mbarriers_.size() - 1;
}

Mbarrier& Mbarriers::Find(Thread thread, SharedAddress address) {
  uint64_t held = 0;
  std::memcpy(&held, memory_.SharedAt(thread, address, sizeof held), sizeof held);
  if (held - kFirstMbarrier >= mbarriers_.size()) {
    Fail(FaultKind::kBadMbarrier, "thread %d finds no initialized mbarrier at shared address %u",
         thread.index(), address.offset);
  }
  Mbarrier& mbarrier = mbarriers_[held - kFirstMbarrier];
  if (ordering_.Precedes(mbarrier.initialized, thread)) return mbarrier;
  throw Failure{FaultKind::kBadMbarrier,
                Format("thread %d uses the mbarrier at shared address %u with no barrier since it "
                       "was initialized",
                       thread.index(), address.offset),
                mbarrier.init_instruction};
}

void Mbarriers::Arrive(Mbarrier& mbarrier, uint32_t count) {
  if (count == 0 || count > mbarrier.missing_arrivals) {
    Fail(FaultKind::kBadMbarrier, "%u more arrive at %s", count, mbarrier.Describe().c_str());
  }
  mbarrier.missing_arrivals -= count;
  EndPhaseIfComplete(mbarrier);
}

void Mbarriers::ExpectBytes(Mbarrier& mbarrier, int64_t bytes) {
  mbarrier.missing_bytes += bytes;
  if (std::abs(mbarrier.missing_bytes) > kMostInMbarrier) {
    Fail(FaultKind::kBadMbarrier, "too many bytes for %s", mbarrier.Describe().c_str());
  }
  EndPhaseIfComplete(mbarrier);
}

void Mbarriers::Deliver(Mbarrier& mbarrier, AsyncProxy::Id copy, uint32_t bytes) {
  mbarrier.copies.push_back(copy);
  ExpectBytes(mbarrier, -int64_t{bytes});
}

void Mbarriers::EndPhaseIfComplete(Mbarrier& mbarrier) {
  if (mbarrier.missing_arrivals != 0 || mbarrier.missing_bytes != 0) return;
  ++phases_ended_;
  ++mbarrier.phase;
  mbarrier.missing_arrivals = mbarrier.count;
  mbarrier.published = mbarrier.released;
  mbarrier.delivered = std::exchange(mbarrier.copies, {});
}

bool Mbarriers::Test(const Mbarrier& mbarrier, uint32_t parity, int warp, Mask lanes) {
  if (parity > 1) Fail(FaultKind::kBadMbarrier, "%u is no parity", parity);
  if (mbarrier.phase % 2 == parity) return false;
  ordering_.Acquire(warp, lanes, mbarrier.published);
  for (const AsyncProxy::Id copy : mbarrier.delivered) {
    memory_.async_proxy().NoteWait(copy, warp, lanes);
  }
  return true;
}

}  // namespace weft::gpusim
