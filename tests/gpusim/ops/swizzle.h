#pragma once

#include <cstdint>

namespace weft::gpusim {

// A swizzle of rows of 32, 64 or 128 bytes XORs one, two or three bits of a shared address, from
// bit 7, into those from bit 4. One of 0 bytes does nothing.
constexpr uint32_t Swizzled(uint32_t address, uint32_t swizzle_bytes) {
  return swizzle_bytes == 0 ? address : address ^ (address >> 3 & (swizzle_bytes - 16));
}

}  // namespace weft::gpusim
