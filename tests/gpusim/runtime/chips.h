#pragma once

#include <cstddef>

namespace weft::gpusim {

inline constexpr int kMaxBlockThreads = 1024;
inline constexpr int kMaxBlockSize[] = {1024, 1024, 64};
inline constexpr int kMaxGridSize[] = {0x7FFFFFFF, 65535, 65535};
inline constexpr int kMaxClusterBlocks = 8;
inline constexpr size_t kSharedBytesWithoutOptIn = size_t{48} << 10;

struct Chip {
  int architecture;
  int multiprocessors;
  int threads_per_multiprocessor;
  int shared_kb_per_block;
  int shared_kb_per_multiprocessor;
  int l2_mb;
};

// As a T4, an A100, an A10, an L4, an H100 and a B200.
inline constexpr Chip kChips[] = {
    {75, 40, 1024, 64, 64, 4},   {80, 108, 2048, 163, 164, 40}, {86, 72, 1536, 99, 100, 6},
    {89, 58, 1536, 99, 100, 48}, {90, 132, 2048, 227, 228, 50}, {100, 148, 2048, 227, 228, 126},
};

constexpr const Chip* FindChip(int architecture) {
  for (const Chip& chip : kChips) {
    if (chip.architecture == architecture) return &chip;
  }
  return nullptr;
}

}  // namespace weft::gpusim
