#include "tests/gpusim/exec/global_memory.h"

#include <algorithm>
#include <cinttypes>
#include <cstdlib>
#include <cstring>

#include "kernels/tensor.h"
#include "tests/gpusim/failure.h"

namespace weft::gpusim {

uint64_t GlobalMemory::Add(std::byte* data, size_t bytes, bool owned) {
  const std::vector<int16_t> fills(CeilDiv(bytes, kChunkBytes), owned ? kPoison : kFilled);
  allocations_.push_back({data, bytes, owned, fills});
  return WindowOf(Space::kGlobal) + ((allocations_.size() - 1) << kOffsetBits);
}

uint64_t GlobalMemory::Allocate(size_t bytes) {
  auto* data = static_cast<std::byte*>(std::malloc(bytes));
  if (data == nullptr) return 0;
  bytes_in_use_ += bytes;
  return Add(data, bytes, true);
}

uint64_t GlobalMemory::Map(std::byte* host, size_t bytes) { return Add(host, bytes, false); }

bool GlobalMemory::Free(uint64_t address) {
  if (NumberOf(address) >= allocations_.size() || OffsetOf(address) != 0) return false;
  Allocation& allocation = allocations_[NumberOf(address)];
  if (allocation.data == nullptr) return false;
  if (allocation.owned) {
    bytes_in_use_ -= allocation.bytes;
    std::free(allocation.data);
  }
  allocation = {};
  return true;
}

void GlobalMemory::Touch(Allocation& allocation, size_t chunk) {
  const size_t begin = chunk * kChunkBytes;
  std::memset(allocation.data + begin, allocation.fills[chunk],
              std::min(kChunkBytes, allocation.bytes - begin));
  allocation.fills[chunk] = kFilled;
}

std::byte* GlobalMemory::Range(uint64_t address, size_t bytes) {
  Check(address, bytes);
  Allocation& allocation = allocations_[NumberOf(address)];
  const size_t offset = OffsetOf(address);
  for (size_t chunk = offset / kChunkBytes; chunk * kChunkBytes < offset + bytes; ++chunk) {
    if (allocation.fills[chunk] != kFilled) Touch(allocation, chunk);
  }
  return allocation.data + offset;
}

void GlobalMemory::Fill(uint64_t address, size_t bytes, uint8_t value) {
  Check(address, bytes);
  Allocation& allocation = allocations_[NumberOf(address)];
  for (const uint64_t end = address + bytes; address < end;) {
    const size_t piece = std::min(kChunkBytes - address % kChunkBytes, end - address);
    if (piece == kChunkBytes && allocation.owned) {
      allocation.fills[OffsetOf(address) / kChunkBytes] = value;
    } else {
      std::memset(Range(address, piece), value, piece);
    }
    address += piece;
  }
}

void GlobalMemory::FailAccess(uint64_t address, size_t bytes) const {
  if (address < 4096) Fail(FaultKind::kOutOfBounds, "a null pointer, plus %" PRIu64, address);
  if (address >> 60 == 0) {
    Fail(FaultKind::kWrongSide, "the host pointer %#" PRIx64 " is used as a device's", address);
  }
  // The nearest allocation may be the one that follows.
  const size_t number = NumberOf(address + (uint64_t{1} << (kOffsetBits - 1)));
  if (number >= allocations_.size()) {
    Fail(FaultKind::kOutOfBounds, "%#" PRIx64 " lies in no allocation", address);
  }
  if (allocations_[number].data == nullptr) {
    Fail(FaultKind::kOutOfBounds, "%#" PRIx64 " lies in freed memory", address);
  }
  const auto offset =
      static_cast<int64_t>(address - WindowOf(Space::kGlobal) - (number << kOffsetBits));
  Fail(FaultKind::kOutOfBounds, "%zu bytes at offset %" PRId64 " of an allocation of %zu", bytes,
       offset, allocations_[number].bytes);
}

}  // namespace weft::gpusim
