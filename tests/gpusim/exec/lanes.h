// How a warp's registers are held.
#pragma once

#include <bit>
#include <cstdint>

namespace weft::gpusim {

inline constexpr int kLanes = 32;
inline constexpr int kMaxWarps = 32;

using Mask = uint32_t;  // A bit for each lane.
inline constexpr Mask kAllLanes = ~Mask{0};

// 32 bits of one register in every lane. A 64-bit register is two in a row, the low half first. A
// narrower one uses the low bits, and a predicate the lowest; the bits above mean nothing.
struct alignas(32) Lanes {
  uint32_t word[kLanes];
};

template <typename T>
T Get(const Lanes* from, int lane) {
  if constexpr (sizeof(T) == 8) {
    return std::bit_cast<T>(from[0].word[lane] | uint64_t{from[1].word[lane]} << 32);
  } else if constexpr (sizeof(T) == 4) {
    return std::bit_cast<T>(from->word[lane]);
  } else {
    return static_cast<T>(from->word[lane]);
  }
}

template <typename T>
void Set(Lanes* to, int lane, T value) {
  if constexpr (sizeof(T) == 8) {
    to[0].word[lane] = static_cast<uint32_t>(std::bit_cast<uint64_t>(value));
    to[1].word[lane] = std::bit_cast<uint64_t>(value) >> 32;
  } else if constexpr (sizeof(T) == 4) {
    to->word[lane] = std::bit_cast<uint32_t>(value);
  } else {
    to->word[lane] = static_cast<uint32_t>(+value);
  }
}

void AssignSome(Lanes& to, const Lanes& from, Mask mask);

inline void Assign(Lanes& to, const Lanes& from, Mask mask) {
  if (mask != kAllLanes) return AssignSome(to, from, mask);
  to = from;
}

inline Lanes Broadcast(uint32_t value) {
  Lanes lanes;
  for (uint32_t& word : lanes.word) word = value;
  return lanes;
}

Mask TrueLanes(const Lanes& predicate);

template <typename Visit>
void ForEachLane(Mask mask, Visit visit) {
  for (; mask != 0; mask &= mask - 1) visit(std::countr_zero(mask));
}

constexpr Mask Bit(int lane) { return Mask{1} << lane; }

// A register of pairs of 16-bit floats, as 64 floats in order.
struct alignas(32) Widened {
  float value[2 * kLanes];
};

enum class Half { kF16, kBF16 };

void Widen(Half format, const Lanes& pairs, Widened& floats);
// Rounds to nearest, ties to even.
void Narrow(Half format, const Widened& floats, Lanes& pairs);

}  // namespace weft::gpusim
