// What happens to a token's queries, keys and values before attention.
//
// Keys and values saturate, NaN too, since the rows before a token weigh its value by 0. A token
// whose key or value is not finite then gets a NaN in its key. That spoils exactly the rows that
// see the token, because the mask replaces the other rows' scores.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/vector.h"

namespace weft::cpu {

inline constexpr int kCacheBlock = KvCacheShape::kInt8Block;
inline constexpr float kLargestF16 = 0x1.FFCp15f;
inline constexpr float kLargestBF16 = 0x1.FEp127f;
inline constexpr uint16_t kNanInBothFormats = 0x7FFF;

static void Rotate(const AppendTask& task, float* head) {
  ForEachVector(task.pairs, [&](int64_t i, int lanes) WEFT_INLINE_LAMBDA {
    const Floats cos = LoadSome(task.cos + i, lanes);
    const Floats sin = LoadSome(task.sin + i, lanes);
    if (task.style == RotaryStyle::kHalves) {
      const Floats a = LoadSome(head + i, lanes);
      const Floats c = LoadSome(head + task.pairs + i, lanes);
      StoreSome(a * cos - c * sin, lanes, head + i);
      StoreSome(c * cos + a * sin, lanes, head + task.pairs + i);
      return;
    }
    for (int64_t lane = 0; lane < lanes; ++lane) {
      float* pair = head + 2 * (i + lane);
      const float a = pair[0];
      pair[0] = a * cos[lane] - pair[1] * sin[lane];
      pair[1] = pair[1] * cos[lane] + a * sin[lane];
    }
  });
}

template <typename Isa>
WEFT_INLINE Floats Saturate(Floats x, float limit) {
  return Isa::Min(Isa::Max(x, Splat(-limit)), Splat(limit));
}

template <typename Element>
WEFT_INLINE void Scatter(const Element* from, int count, Element* to, int64_t stride) {
  if (stride == 1 && count == kLanes) {
    std::memcpy(to, from, kLanes * sizeof(Element));
  } else {
    for (int i = 0; i < count; ++i) to[i * stride] = from[i];
  }
}

template <typename Isa>
static void StoreHalves(const float* from, const HeadLayout& head, uint16_t* to, int64_t stride) {
  ForEachVector(head.size, [&](int first, int lanes) WEFT_INLINE_LAMBDA {
    const Floats values = LoadSome(from + first, lanes);
    uint16_t halves[kLanes];
    if (head.format == CacheFormat::kF16) {
      Isa::StoreF16(Saturate<Isa>(values, kLargestF16), halves);
    } else {
      const auto bits = Words(Saturate<Isa>(values, kLargestBF16));
      const Halves rounded =
          __builtin_convertvector((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16, Halves);
      std::memcpy(halves, &rounded, sizeof halves);
    }
    Scatter(halves, lanes, to + first * stride, stride);
  });
}

// One block of `count` channels. Gives its scale.
template <typename Isa>
static uint16_t StoreCodes(const float* from, int count, int8_t* to, int64_t stride) {
  Floats values[kCacheBlock / kLanes] = {};
  Floats largest = {};
  ForEachVector(count, [&](int first, int lanes) WEFT_INLINE_LAMBDA {
    const Floats x = Saturate<Isa>(LoadSome(from + first, lanes), 127 * kLargestF16);
    values[first / kLanes] = x;
    largest = Isa::Max(Isa::Max(x, -x), largest);
  });
  uint16_t halves[kLanes];
  Isa::StoreF16(Splat(LargestLane<Isa>(largest) / 127), halves);
  const Floats scale = Isa::LoadF16(reinterpret_cast<const std::byte*>(halves));

  // A scale of 0 gives any code the value 0.
  Words rounded[kCacheBlock / kLanes];
  WEFT_UNROLL
  for (int i = 0; i < kCacheBlock / kLanes; ++i) {
    rounded[i] = Words(Saturate<Isa>(values[i] / scale, 127) + kRounder) - Words(Splat(kRounder));
  }
  int8_t codes[kCacheBlock];
  Isa::StoreInt8(rounded, codes);
  ForEachVector(count, [&](int first, int lanes) WEFT_INLINE_LAMBDA {
    Scatter(codes + first, lanes, to + first * stride, stride);
  });
  return halves[0];
}

// Stores a key or a value in its half of a page: channel c goes to element start + c * stride.
template <typename Isa>
static void StoreHead(const AppendTask& task, const float* from, std::byte* half, int64_t start,
                      int64_t stride) {
  const HeadLayout& head = task.head;
  if (head.format != CacheFormat::kInt8) {
    return StoreHalves<Isa>(from, head, reinterpret_cast<uint16_t*>(half) + start, stride);
  }
  auto* codes = reinterpret_cast<int8_t*>(half) + start;
  auto* scale = reinterpret_cast<uint16_t*>(half + int64_t{kPageTokens} * head.size) + task.slot;
  for (int first = 0; first < head.size; first += kCacheBlock, scale += kPageTokens) {
    *scale = StoreCodes<Isa>(from + first, Lesser(kCacheBlock, head.size - first),
                             codes + first * stride, stride);
  }
}

// Writes a NaN over the key's first channel, or over its first scale.
static void SpoilKey(const AppendTask& task, std::byte* keys) {
  if (task.head.format == CacheFormat::kInt8) keys += int64_t{kPageTokens} * task.head.size;
  reinterpret_cast<uint16_t*>(keys)[task.slot] = kNanInBothFormats;
}

// The first channel is a rotated one, so a NaN there is no part of the value.
template <typename Isa>
static void AppendLatent(const AppendTask& task, float* key) {
  uint16_t* row = reinterpret_cast<uint16_t*>(task.page) + int64_t{task.slot} * task.head.size;
  Rotate(task, key);
  StoreHalves<Isa>(key, task.head, row, 1);
  if (!AreFinite<Isa>(key, task.head.size)) row[0] = kNanInBothFormats;
}

template <typename Isa>
static void Append(const AppendTask& task, float* qkv) {
  const int64_t size = task.head.size;
  const float scale = task.scale * kLog2E;
  for (int h = 0; h < task.query_heads; ++h, qkv += size) {
    Rotate(task, qkv);
    ForEachVector(size, [&](int i, int lanes) WEFT_INLINE_LAMBDA {
      StoreSome(LoadSome(qkv + i, lanes) * scale, lanes, qkv + i);
    });
  }
  if (task.head.is_latent && task.kv_heads > 0) return AppendLatent<Isa>(task, qkv);
  for (int h = 0; h < task.kv_heads; ++h, qkv += size) {
    std::byte* page = task.page + h * task.head_stride;
    const float* value = qkv + task.kv_heads * size;
    Rotate(task, qkv);
    StoreHead<Isa>(task, qkv, page, task.slot, kPageTokens);
    StoreHead<Isa>(task, value, page + task.head.values_offset, task.slot * size, 1);
    if (!AreFinite<Isa>(qkv, size) || !AreFinite<Isa>(value, size)) SpoilKey(task, page);
  }
}

}  // namespace weft::cpu
