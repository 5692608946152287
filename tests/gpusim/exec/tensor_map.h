// What the simulator's cuTensorMapEncodeTiled puts in the 128 opaque bytes of a CUtensorMap.
#pragma once

#include <cstdint>

namespace weft::gpusim {

struct TensorMap {
  static constexpr int kMaxRank = 5;
  static constexpr uint64_t kMagic = 0x70616D726F000000;

  uint64_t address = 0;
  uint64_t magic = kMagic;
  // The first axis is the contiguous one.
  uint64_t strides[kMaxRank] = {};  // In bytes, so that the first is the size of an element.
  uint64_t sizes[kMaxRank] = {};    // In elements, as is `box`.
  uint32_t box[kMaxRank] = {};
  uint32_t rank = 0;
  uint32_t swizzle_bytes = 0;  // 0, 32, 64 or 128.
};

static_assert(sizeof(TensorMap) == 128);

}  // namespace weft::gpusim
