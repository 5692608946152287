// Compiles a matmul kernel for each of its tiles and each coding that the tile serves.
#pragma once

#include "kernels/cuda/matmul/kernels.h"
#include "kernels/cuda/matmul/tiles.h"

namespace weft::cuda {

using MatmulFunction = void (*)(MatmulParams);

// A Family has kKind, and Instance<kCoding, kTileIndex>().
template <typename Family, int kPair = 0>
MatmulFunction InstanceOf(Coding coding, int tile) {
  constexpr Coding kCoding = kCodings[kPair / kTileCount];
  constexpr int kIndex = kPair % kTileCount;
  MatmulFunction found = nullptr;
  if constexpr (kPair + 1 < kCodings.size() * kTileCount) {
    found = InstanceOf<Family, kPair + 1>(coding, tile);
  }
  if constexpr (kTiles[kIndex].kind == Family::kKind && kTiles[kIndex].Serves(kCoding)) {
    if (coding == kCoding && tile == kIndex) found = Family::template Instance<kCoding, kIndex>();
  }
  return found;
}

}  // namespace weft::cuda
