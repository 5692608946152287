// Attention with the whole matrix of scores, and FlashAttention's rule for judging against it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tests/kernels/library/array.h"

namespace weft::attn {

// Sequences end to end, each token being [heads][head size].
struct NaiveInput {
  int heads = 0, kv_heads = 0, head_size = 0;
  std::vector<int> queries, keys;  // Of each sequence.
  Scoring scoring;                 // But for its slopes.
  Values slopes;                   // [sequence][head], or none.
  float dropout_p = 0;
  int max_queries = 0, max_keys = 0;
  Values signs;  // As the probabilities: negative where dropped. Or none.
  Values q, k, v;
  Values dout;  // Or none.
};

struct NaiveResult {
  Values out, dq, dk, dv;
  Values lse;            // [token][head]
  Values probabilities;  // [sequence][head][max_queries][max_keys]
};

// With `low`, every step's result is rounded to that type, as it would be in PyTorch.
NaiveResult Naive(const NaiveInput& input, std::optional<DType> low);

// Empty if max|got - exact| <= times * max|low - exact| + slack, with `exact` rounded to `dtype`.
// Infinities must match.
std::string BreachOfErrorRule(const Values& got, const Values& exact, const Values& low,
                              DType dtype, double times, double slack);

// Options that the grid switches at random, for up to `keys` keys.
void DrawScoring(Random& random, int keys, NaiveInput& input);
std::string Describe(const NaiveInput& input, DType dtype);

}  // namespace weft::attn
