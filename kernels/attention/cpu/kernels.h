// The library's single-threaded CPU kernels, compiled once for each instruction set (isa.cc).
//
// As in serving, the query heads that share a key/value head are packed as rows: row r of a
// sequence is head r % group of its query r / group. Rows are cut into blocks, and keys into tiles,
// by their number in the sequence. So how a sequence is cut into tasks changes no bit.
#pragma once

#include <cstdint>

#include "kernels/attention/problem.h"

namespace weft::attn {

inline constexpr int kTileKeys = 128;
// A tile is repacked once for each block. Both stay in L2.
inline constexpr int kBlockRows = 384;
// The backward pass holds this many rows' weights at once.
inline constexpr int kStripRows = 96;
// In floats. It keeps a column's rows in different cache sets.
inline constexpr int kRowPadding = 16;

// Some whole blocks of one sequence and key/value head, against some of its keys.
struct Task {
  Sequence sequence;
  int kv_head;
  int first_row, end_row;
  int first_key, end_key;
  int split;
  bool query_gradients, key_gradients;
};

// With splits, a row's partial is its normalized channels and then its log-sum-exp, in floats.
WEFT_ANYWHERE float* PartialOf(const Problem& p, const Rows& partials, const Sequence& s, int query,
                               int head, int split) {
  return &s.Number(partials, query, head) + int64_t{split} * (p.head_size + 1);
}

struct Kernels {
  const char* name;
  // For one thread, whose tasks have gradients for at most `keys` keys. Aligned to 64 bytes.
  int64_t (*scratch_floats)(const Problem& problem, int keys);
  void (*forward)(const Problem& problem, const Task& task, const Rows& partials, float* scratch);
  // Reads the log-sum-exp, and writes only what the rows see.
  void (*probabilities)(const Problem& problem, const Task& task, float* scratch);
  void (*backward)(const Problem& problem, const Task& task, float* scratch);
};

extern const Kernels kPortableKernels;
extern const Kernels kAvx2Kernels;
extern const Kernels kAvx512Kernels;
extern const Kernels kNeonKernels;

}  // namespace weft::attn
