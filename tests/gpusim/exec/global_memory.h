// The device's memory. An address holds its allocation's number, so that bounds are exact, and is
// not canonical, so that the host crashes if it follows one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tests/gpusim/exec/instruction.h"

namespace weft::gpusim {

// Fresh memory and registers hold this in every byte: a NaN in each float format, or -1.
inline constexpr int kPoison = 0xFF;

// The top four bits of a generic address name its space. They are zero in a host pointer.
constexpr uint64_t WindowOf(Space space) { return (uint64_t{3} + static_cast<int>(space)) << 60; }
constexpr bool IsIn(Space space, uint64_t address) {
  return address >> 60 == WindowOf(space) >> 60;
}

class GlobalMemory {
 public:
  static constexpr int kOffsetBits = 40;

  static size_t NumberOf(uint64_t address) {
    return (address - WindowOf(Space::kGlobal)) >> kOffsetBits;
  }
  static size_t OffsetOf(uint64_t address) { return address & ((uint64_t{1} << kOffsetBits) - 1); }

  size_t bytes_in_use() const { return bytes_in_use_; }
  size_t SizeAt(uint64_t address) const { return allocations_[NumberOf(address)].bytes; }

  // Returns 0 if the host has no room.
  uint64_t Allocate(size_t bytes);
  // Gives an address to memory that the host owns.
  uint64_t Map(std::byte* host, size_t bytes);
  // Returns false unless `address` is the start of an allocation.
  bool Free(uint64_t address);

  // Faults unless the bytes lie in one allocation.
  void Check(uint64_t address, size_t bytes) const {
    const size_t number = NumberOf(address);
    if (number >= allocations_.size() || OffsetOf(address) + bytes > allocations_[number].bytes) {
      FailAccess(address, bytes);
    }
  }

  std::byte* Range(uint64_t address, size_t bytes);
  void Fill(uint64_t address, size_t bytes, uint8_t value);

  // As Range, for an aligned access of at most 16 bytes.
  std::byte* Element(uint64_t address, size_t bytes) {
    Check(address, bytes);
    Allocation& allocation = allocations_[NumberOf(address)];
    const size_t offset = OffsetOf(address);
    if (allocation.fills[offset / kChunkBytes] != kFilled) Touch(allocation, offset / kChunkBytes);
    return allocation.data + offset;
  }

 private:
  // Chunks are filled when they are first used, so that a large cache costs nothing.
  static constexpr size_t kChunkBytes = 16384;
  static constexpr int16_t kFilled = -1;

  struct Allocation {
    std::byte* data = nullptr;  // Null once freed.
    size_t bytes = 0;
    bool owned = false;
    std::vector<int16_t> fills;  // For each chunk, the byte that it is yet to be filled with.
  };

  uint64_t Add(std::byte* data, size_t bytes, bool owned);
  static void Touch(Allocation& allocation, size_t chunk);
  [[noreturn]] void FailAccess(uint64_t address, size_t bytes) const;

  std::vector<Allocation> allocations_ = {{}};
  size_t bytes_in_use_ = 0;
};

}  // namespace weft::gpusim
