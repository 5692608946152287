#include "kernels/attention/cpu/indices.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "kernels/attention/refusal.h"

namespace weft::attn {
namespace {

// `side` is q or k.
void CheckBoundaries(const char* side, const int32_t* cu, int batch, int tokens, int longest) {
  if (cu[0] != 0) Refuse("cu_seqlens_", side, " starts at ", cu[0], "; it must start at 0");
  for (int b = 0; b < batch; ++b) {
    if (cu[b + 1] < cu[b]) {
      Refuse("cu_seqlens_", side, " falls from ", cu[b], " to ", cu[b + 1], " at index ", b + 1);
    }
  }
  if (cu[batch] > tokens) {
    Refuse("cu_seqlens_", side, " ends at ", cu[batch], ", but ", side, " has ", tokens, " tokens");
  }
  for (int b = 0; b < batch; ++b) {
    if (cu[b + 1] - cu[b] > longest) {
      Refuse("max_seqlen_", side, " is ", longest, ", but sequence ", b, " has ",
             cu[b + 1] - cu[b]);
    }
  }
}

void CheckCache(const Problem& p, int b) {
  const int64_t before = p.cache_lengths != nullptr ? p.cache_lengths[b] : p.key_tokens;
  if (before < 0) Refuse("cache_seqlens[", b, "] is ", before, "; it cannot be negative");
  const int64_t end = before + p.append.tokens;
  if (end > p.key_tokens) {
    Refuse("cache_seqlens[", b, "] is ", before, ", which with ", p.append.tokens,
           " new tokens is more than the ", p.key_tokens, " that ",
           p.page_size > 0 ? "block_table" : "k_cache", " holds");
  }
  if (p.cache_rows != nullptr && (p.cache_rows[b] < 0 || p.cache_rows[b] >= p.key_batches)) {
    Refuse("cache_batch_idx[", b, "] is ", p.cache_rows[b], ", but k_cache has ", p.key_batches,
           " rows");
  }
  if (p.left_pads != nullptr && (p.left_pads[b] < 0 || p.left_pads[b] > end)) {
    Refuse("cache_leftpad[", b, "] is ", p.left_pads[b], "; it must be from 0 to ", end);
  }
  const int64_t last_query = before + (p.append.queries_advance ? p.query_tokens - 1 : 0);
  if (p.append.pairs > 0 && last_query >= p.append.positions) {
    Refuse("rotary_cos has ", p.append.positions, " positions, but a query is at ", last_query);
  }
}

// Only the pages that are read or written: an engine may have freed those before a window.
void CheckPages(const Problem& p, int b) {
  if (p.cu_keys != nullptr && p.cu_keys[b + 1] - p.cu_keys[b] > p.key_tokens) {
    Refuse("cu_seqlens_k gives sequence ", b, " more than the ", p.key_tokens,
           " tokens that block_table holds");
  }
  const Sequence s = p.Locate(b);
  const int first = std::min(s.queries > 0 ? p.FirstKey(s, 0) : s.keys, s.keys - p.append.tokens);
  for (int page = first / p.page_size; first < s.keys && page * p.page_size < s.keys; ++page) {
    const int id = p.pages[b * p.pages_stride + page];
    if (id < 0 || id >= p.key_batches) {
      Refuse("block_table[", b, "][", page, "] is ", id, ", but there are ", p.key_batches,
             " pages");
    }
  }
}

void CheckAppendsAreApart(const Problem& p) {
  std::vector<std::pair<int, int>> slots;
  for (int b = 0; b < p.batch; ++b) {
    const Sequence s = p.Locate(b);
    for (int token = 0; token < p.append.tokens; ++token) {
      const Slot slot = p.SlotAt(s, p.CachedBefore(b) + token);
      slots.emplace_back(slot.batch, slot.token);
    }
  }
  std::ranges::sort(slots);
  if (const auto twice = std::ranges::adjacent_find(slots); twice != slots.end()) {
    Refuse(p.page_size > 0 ? "block_table" : "cache_batch_idx", " sends two new tokens to slot ",
           twice->second, p.page_size > 0 ? " of page " : " of row ", twice->first);
  }
}

}  // namespace

void CheckIndices(const Problem& p) {
  if (p.cu_queries != nullptr) {
    CheckBoundaries("q", p.cu_queries, p.batch, p.query_tokens, p.max_queries);
    CheckBoundaries("k", p.cu_keys, p.batch, p.page_size > 0 ? INT32_MAX : p.key_tokens,
                    p.max_keys);
  }
  for (int b = 0; b < p.batch; ++b) {
    if (p.cu_queries == nullptr) CheckCache(p, b);
    if (p.page_size > 0) CheckPages(p, b);
  }
  CheckAppendsAreApart(p);
}

}  // namespace weft::attn
