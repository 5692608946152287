#include "tests/gpusim/exec/block_memory.h"

#include <algorithm>
#include <cinttypes>
#include <cstring>

#include "kernels/tensor.h"
#include "tests/gpusim/failure.h"

namespace weft::gpusim {
namespace {

// Returns whether the bytes were already there.
template <size_t kBytes>
bool Overwrite(std::byte* to, const std::byte* from) {
  const bool same = std::memcmp(to, from, kBytes) == 0;
  std::memcpy(to, from, kBytes);
  return same;
}

bool Overwrite(std::byte* to, const std::byte* from, size_t bytes) {
  switch (bytes) {
    case 1:
      return Overwrite<1>(to, from);
    case 2:
      return Overwrite<2>(to, from);
    case 4:
      return Overwrite<4>(to, from);
    case 8:
      return Overwrite<8>(to, from);
    case 16:
      return Overwrite<16>(to, from);
    default:
      const bool same = std::memcmp(to, from, bytes) == 0;
      std::memcpy(to, from, bytes);
      return same;
  }
}

void CheckAlignment(uint64_t address, uint32_t bytes, Thread thread) {
  if ((address & (bytes - 1)) == 0) return;
  Fail(FaultKind::kMisaligned, "thread %d accesses %u bytes at the misaligned address %#" PRIx64,
       thread.index(), bytes, address);
}

}  // namespace

void BlockMemory::BeginLaunch(const Launch& launch, Counters* counters) {
  const Program& program = *launch.program;
  counters_ = counters;
  parameters_ = launch.parameters;
  local_bytes_ = program.local_bytes;
  local_.resize(local_bytes_ * launch.cluster_warps() * kLanes);
  shared_bytes_ = program.dynamic_shared_offset + launch.dynamic_shared_bytes;
  shared_stride_ = RoundUp(shared_bytes_, size_t{kCellBytes});
  shared_.resize(shared_stride_ * launch.cluster_blocks());
  shared_valid_.assign(shared_bytes_ / 16 + 1, 0);
  const auto validate = [&](Extent array) {
    std::memset(&shared_valid_[array.offset / 16], 16, array.bytes / 16);
    shared_valid_[(array.offset + array.bytes) / 16] = array.bytes % 16;
  };
  std::ranges::for_each(program.shared_arrays, validate);
  validate({program.dynamic_shared_offset, launch.dynamic_shared_bytes});
  shared_races_.BeginLaunch(launch);
  global_races_.BeginLaunch();
  dependent_launch_.BeginLaunch(launch.overlaps);
}

void BlockMemory::BeginBlock(int64_t block) {
  std::fill(shared_.begin(), shared_.end(), std::byte{kPoison});
  std::fill(local_.begin(), local_.end(), std::byte{kPoison});
  shared_races_.BeginBlock(shared_.size());
  global_races_.BeginBlock(block);
  dependent_launch_.BeginBlock();
}

LanePointers BlockMemory::Access(const Warp& warp, const Instruction& instruction, Mask lanes,
                                 const Request& request) {
  LaneAddresses addresses;
  LanePointers pointers;
  Job job{warp.index, warp.rank, instruction, request, addresses, pointers};
  if (request.space == Space::kGeneric || request.space == Space::kGlobal) {
    for (int lane = 0; lane < kLanes; ++lane) {
      job.addresses[lane] = Get<uint64_t>(request.base, lane) + request.offset;
    }
  } else {
    for (int lane = 0; lane < kLanes; ++lane) {
      job.addresses[lane] = static_cast<uint32_t>(request.base->word[lane] + request.offset);
    }
  }
  if (request.space != Space::kGeneric) {
    AccessSpace(request.space, job, lanes);
    return pointers;
  }
  for (const Space space : {Space::kShared, Space::kLocal, Space::kParameter}) {
    Mask inside = 0;
    ForEachLane(lanes, [&](int lane) {
      if (!IsIn(space, job.addresses[lane])) return;
      job.addresses[lane] -= WindowOf(space);
      inside |= Bit(lane);
    });
    AccessSpace(space, job, inside);
    lanes &= ~inside;
  }
  AccessSpace(Space::kGlobal, job, lanes);
  return pointers;
}

void BlockMemory::AccessSpace(Space space, Job& job, Mask lanes) {
  if (lanes == 0) return;
  if (space == Space::kGlobal) return AccessGlobal(job, lanes);
  if (space == Space::kShared) return AccessShared(job, lanes);
  AccessPrivate(space, job, lanes);
}

inline std::byte* BlockMemory::UseGlobal(const GlobalRaces::Access& access, Use use,
                                         const std::byte* stored) {
  std::byte* data = global_.Element(access.address, access.bytes);
  CheckAlignment(access.address, access.instruction.memory.bytes, access.thread);
  use == Use::kRead ? dependent_launch_.Read(access) : dependent_launch_.Write(access);
  if (use == Use::kWrite) {
    global_races_.Write(access, Overwrite(data, stored, access.bytes));
  } else if (use == Use::kAtomic) {
    global_races_.Atomic(access);
  } else {
    global_races_.Read(access);
  }
  return data;
}

void BlockMemory::AccessGlobal(Job& job, Mask lanes) {
  const Request& request = job.request;
  const uint32_t bytes = job.instruction.memory.bytes;
  ForEachLane(lanes, [&](int lane) {
    const GlobalRaces::Access access = {{job.warp, lane},
                                        job.addresses[lane],
                                        request.sizes ? request.sizes->word[lane] : bytes,
                                        job.instruction};
    job.pointers[lane] =
        UseGlobal(access, request.use, request.stored ? request.stored->of[lane] : nullptr);
  });
  if (counters_ == nullptr) return;
  counters_->CountGlobal(job.instruction, job.addresses, lanes, request.use != Use::kRead);
}

void BlockMemory::TransferBulk(const GlobalRaces::Access& access, Use use, std::byte* data) {
  for (uint32_t done = 0; done < access.bytes; done += kCellBytes) {
    const uint32_t bytes = std::min(access.bytes - done, kCellBytes);
    const std::byte* global = UseGlobal(
        {access.thread, access.address + done, bytes, access.instruction}, use, data + done);
    if (use == Use::kRead) Overwrite(data + done, global, bytes);
  }
  if (counters_ == nullptr) return;
  counters_->CountBulk(access.instruction, access.address, access.bytes, use == Use::kWrite);
}

TensorMap BlockMemory::TensorMapAt(uint64_t address) {
  constexpr uint64_t kAlignment = 64;
  if (address % kAlignment != 0) Fail(FaultKind::kMisaligned, "a tensor's map is misaligned");
  TensorMap map;
  const uint64_t parameter = address - WindowOf(Space::kParameter);
  const bool is_parameter =
      IsIn(Space::kParameter, address) && parameter + sizeof map <= parameters_.size();
  std::memcpy(&map, is_parameter ? &parameters_[parameter] : global_.Range(address, sizeof map),
              sizeof map);
  return map;
}

inline void BlockMemory::CheckShared(Thread thread, uint64_t address, uint32_t bytes) const {
  CheckAlignment(address, bytes, thread);
  if (address < shared_bytes_ && address % 16 + bytes <= shared_valid_[address / 16]) return;
  Fail(FaultKind::kOutOfBounds,
       "thread %d accesses %u bytes at shared address %" PRIu64
       ", outside every array (the last ends at %zu)",
       thread.index(), bytes, address, shared_bytes_);
}

std::byte* BlockMemory::SharedAt(Thread thread, SharedAddress address, uint32_t bytes) {
  CheckShared(thread, address.offset, bytes);
  return &shared_[address.rank * shared_stride_ + address.offset];
}

std::byte* BlockMemory::UseAsync(AsyncProxy::Id id, SharedAddress address) {
  const AsyncProxy::Operation& operation = async_proxy_.operation(id);
  std::byte* cell =
      SharedAt({std::countr_zero(operation.warps), operation.lane}, address, kCellBytes);
  shared_races_.UseAsync(id, cell - shared_.data());
  return cell;
}

void BlockMemory::AccessShared(Job& job, Mask lanes) {
  const Use use = job.request.use;
  const uint32_t bytes = job.instruction.memory.bytes;
  ForEachLane(lanes, [&](int lane) { CheckShared({job.warp, lane}, job.addresses[lane], bytes); });
  const uint32_t base = job.rank * shared_stride_;
  Lanes addresses;
  for (int lane = 0; lane < kLanes; ++lane) addresses.word[lane] = base + job.addresses[lane];
  std::byte* const shared = shared_.data();
  ForEachLane(lanes, [&](int lane) { job.pointers[lane] = shared + addresses.word[lane]; });
  if (use == Use::kRead || use == Use::kReadByWarp) {
    shared_races_.Read(job.warp, lanes, addresses, job.instruction, use == Use::kReadByWarp);
  } else if (use == Use::kCopyTarget) {
    shared_races_.BeginCopies(job.warp, lanes, addresses, job.instruction);
  } else {
    ForEachLane(lanes, [&](int lane) {
      const SharedRaces::Access access = {
          {job.warp, lane}, addresses.word[lane], bytes, job.instruction.index};
      if (use == Use::kAtomic) return shared_races_.Atomic(access);
      shared_races_.Write(access,
                          Overwrite(job.pointers[lane], job.request.stored->of[lane], bytes));
    });
  }
  if (counters_ != nullptr) counters_->CountShared(job.instruction, job.addresses, lanes);
}

void BlockMemory::AccessPrivate(Space space, Job& job, Mask lanes) {
  const bool local = space == Space::kLocal;
  const uint32_t bytes = job.instruction.memory.bytes;
  const size_t limit = local ? local_bytes_ : parameters_.size();
  if (!local && job.request.use != Use::kRead) {
    Fail(FaultKind::kOutOfBounds, "a write to the kernel's parameters");
  }
  ForEachLane(lanes, [&](int lane) {
    const Thread thread = {job.warp, lane};
    const uint64_t address = job.addresses[lane];
    CheckAlignment(address, bytes, thread);
    if (address + bytes > limit) {
      Fail(FaultKind::kOutOfBounds, "thread %d accesses offset %" PRIu64 " of %zu bytes of %s",
           thread.index(), address, limit, local ? "local memory" : "parameters");
    }
    job.pointers[lane] = local ? &local_[thread.index() * limit + address] : &parameters_[address];
    if (job.request.use == Use::kWrite) {
      Overwrite(job.pointers[lane], job.request.stored->of[lane], bytes);
    }
  });
}

}  // namespace weft::gpusim
