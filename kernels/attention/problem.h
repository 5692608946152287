// A checked call, in the one form that every layout comes down to, and the rules that the CPU and
// CUDA kernels share.
//
// Lengths and page ids may lie on a GPU, where the host cannot check them. So everything here that
// reads one also clamps it, and no value leads outside the caller's views.
#pragma once

#include <weft/attention.h>

#include <cstdint>

// Always inlined, so that code for one instruction set never leaves a copy for another to call.
#ifdef __CUDACC__
#define WEFT_ANYWHERE __host__ __device__ __forceinline__
#else
#define WEFT_ANYWHERE inline __attribute__((always_inline))
#endif

namespace weft::attn {

inline constexpr int kMaxHeadSize = 256;
inline constexpr int kMaxSplits = 128;
inline constexpr int kPageMultiple = 16;
// With these, no sum of positions and windows overflows an int.
inline constexpr int kMaxTokens = 1 << 28;
inline constexpr int kNoWindow = 2 * kMaxTokens;
inline constexpr int kBeforeEveryKey = -2 * kNoWindow;

// Kernels keep scores in units of log 2.
inline constexpr float kToLog2 = 1.44269504f;
inline constexpr float kFromLog2 = 0.693147181f;

WEFT_ANYWHERE int Clamp(int x, int low, int high) { return x < low ? low : x > high ? high : x; }
WEFT_ANYWHERE int BytesOf(DType dtype) {
  return dtype == DType::kF16 || dtype == DType::kBF16 ? 2 : 4;
}

// [batch][token][head] of contiguous rows, with strides in bytes. Ragged ones have no batch stride.
struct Rows {
  char* data;
  int64_t batch;
  int64_t token;
  int64_t head;

  WEFT_ANYWHERE char* At(int b, int t, int h) const {
    return data + b * batch + t * token + h * head;
  }
};

struct Sequence {
  int index;
  int first_query;
  int queries;
  int key_batch;
  int first_key;
  int keys;
  int shift;  // Query i stands at position i + shift.

  WEFT_ANYWHERE char* Query(const Rows& rows, int query, int head) const {
    return rows.At(index, first_query + query, head);
  }
  WEFT_ANYWHERE float& Number(const Rows& rows, int query, int head) const {
    return *reinterpret_cast<float*>(Query(rows, query, head));
  }
};

// Where a key lies in k and v.
struct Slot {
  int batch;
  int token;
  bool exists;  // If not, it was moved to one that does, and must not be written.
};

// New keys and values on their way into the cache.
struct Append {
  int tokens;
  Rows k, v;
  Rows cos, sin;  // A position is a token.
  DType angle_dtype;
  int positions;
  int pairs;  // 0 without rotary.
  bool interleaved;
  bool queries_advance;
};

struct Problem {
  DType dtype;
  int batch, heads, kv_heads, group, head_size;
  int query_tokens;  // The extent of q's token axis.
  int key_tokens;    // That of k's, or with pages the most that a sequence can have.
  int key_batches;   // The extent of k's first axis.
  int max_queries, max_keys;

  Rows q, k, v, out, lse, probabilities;
  Rows dout, dq, dk, dv;

  const int32_t *cu_queries, *cu_keys;
  const int32_t *cache_lengths, *cache_rows, *left_pads;
  const int32_t* pages;
  int64_t pages_stride;
  int page_size;  // 0 without pages.
  Append append;
  int splits;  // 0 leaves it to the device.

  float scale;
  float softcap;
  int window_left, window_right;
  Rows slopes;

  uint32_t drop_below;  // 0 without dropout.
  float keep_share;
  uint64_t seed;

  WEFT_ANYWHERE int64_t rows() const {
    return int64_t{cu_queries != nullptr ? 1 : batch} * query_tokens * heads;
  }
  // Scratch memory with `bytes` for each of the rows() of a batch that is not ragged.
  WEFT_ANYWHERE Rows DenseRows(char* data, int64_t bytes) const {
    return {data, bytes * heads * query_tokens, bytes * heads, bytes};
  }

  // In a ragged batch, the tokens after the last sequence make one more, which sees nothing.
  WEFT_ANYWHERE int sequences() const { return batch + (cu_queries != nullptr); }

  WEFT_ANYWHERE Sequence Locate(int b) const {
    Sequence s{b, 0, query_tokens, b, 0, key_tokens, 0};
    if (cu_queries != nullptr) {
      const bool rest = b == batch;
      s.index = b - rest;
      s.key_batch = 0;
      s.first_query = Clamp(cu_queries[b], 0, query_tokens);
      s.queries = Clamp(rest ? kMaxTokens : cu_queries[b + 1], s.first_query, query_tokens);
      s.queries -= s.first_query;
      const int limit = page_size > 0 ? INT32_MAX : key_tokens;
      const int first = Clamp(cu_keys[b], 0, limit);
      s.first_key = page_size > 0 ? 0 : first;
      s.keys = Clamp(Clamp(rest ? limit : cu_keys[b + 1], first, limit) - first, 0, key_tokens);
      s.shift = rest ? kBeforeEveryKey : s.keys - s.queries;
      return s;
    }
    if (cache_rows != nullptr) s.key_batch = cache_rows[b];
    const int end = Clamp(CachedBefore(b) + append.tokens, 0, key_tokens);
    if (left_pads != nullptr) s.first_key = Clamp(left_pads[b], 0, end);
    s.keys = end - s.first_key;
    s.shift = s.keys - s.queries;
    return s;
  }

  WEFT_ANYWHERE int CachedBefore(int b) const {
    return cache_lengths == nullptr ? key_tokens : Clamp(cache_lengths[b], 0, key_tokens);
  }

  // `slot` counts from the start of the sequence's row or first page, and is below key_tokens.
  WEFT_ANYWHERE Slot SlotAt(const Sequence& s, int slot) const {
    int row = s.key_batch;
    if (page_size > 0) {
      row = pages[s.index * pages_stride + slot / page_size];
      slot %= page_size;
    }
    const int nearest = Clamp(row, 0, key_batches - 1);
    return {nearest, slot, nearest == row};
  }
  WEFT_ANYWHERE char* Key(const Rows& rows, const Sequence& s, int key, int kv_head) const {
    const Slot slot = SlotAt(s, s.first_key + key);
    return rows.At(slot.batch, slot.token, kv_head);
  }

  // A query sees the keys [FirstKey, EndKey), and a key is seen by [FirstQuery, EndQuery).
  WEFT_ANYWHERE int FirstKey(const Sequence& s, int query) const {
    return Clamp(query + s.shift - window_left, 0, s.keys);
  }
  WEFT_ANYWHERE int EndKey(const Sequence& s, int query) const {
    return Clamp(query + s.shift + window_right + 1, 0, s.keys);
  }
  WEFT_ANYWHERE int FirstQuery(const Sequence& s, int key) const {
    return Clamp(key - s.shift - window_right, 0, s.queries);
  }
  WEFT_ANYWHERE int EndQuery(const Sequence& s, int key) const {
    return Clamp(key - s.shift + window_left + 1, 0, s.queries);
  }

  // In units of log 2.
  WEFT_ANYWHERE float Slope(const Sequence& s, int head) const {
    if (slopes.data == nullptr) return 0;
    return *reinterpret_cast<const float*>(slopes.At(s.index, 0, head)) * kToLog2;
  }
};

// Narrows [first, end) to one of `splits` runs of whole tiles.
WEFT_ANYWHERE void TakeSplit(int split, int splits, int tile, int& first, int& end) {
  const int first_tile = first / tile;
  const int tiles = ((end + tile - 1) / tile - first_tile + splits - 1) / splits;
  first = Clamp((first_tile + split * tiles) * tile, first, end);
  end = Clamp((first_tile + (split + 1) * tiles) * tile, first, end);
}

// One channel of a head after rotary. load(row, dtype, index) reads a float.
template <typename Load>
WEFT_ANYWHERE float Rotated(const Problem& p, const char* head, int position, int channel,
                            Load load) {
  const Append& append = p.append;
  const float own = load(head, p.dtype, channel);
  if (channel >= 2 * append.pairs) return own;
  const bool second = append.interleaved ? channel % 2 == 1 : channel >= append.pairs;
  const int pair = append.interleaved ? channel / 2 : channel - second * append.pairs;
  const int apart = append.interleaved ? 1 : append.pairs;
  const float other =
      second ? load(head, p.dtype, channel - apart) : -load(head, p.dtype, channel + apart);
  position = Clamp(position, 0, append.positions - 1);
  return own * load(append.cos.At(0, position, 0), append.angle_dtype, pair) +
         other * load(append.sin.At(0, position, 0), append.angle_dtype, pair);
}

// The Taylor series of tanh, within 2^-24 below kSmallTanh. There the usual form,
// 1 - 2 / (1 + e^2x), would lose the digits that a large cap then magnifies.
inline constexpr float kSmallTanh = 0.3f;
template <typename Number>
static WEFT_ANYWHERE Number SmallTanh(Number x) {
  const Number y = x * x;
  return x + x * y * (-1.f / 3 + y * (2.f / 15 + y * (-17.f / 315 + y * (62.f / 2835))));
}

}  // namespace weft::attn
