// Causal attention over two packed sequences, its gradients, and a step of decoding.
#include <weft/attention.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace attn = weft::attn;
using attn::DType;
using attn::View;

static void Check(const attn::Status& status) {
  if (status.ok()) return;
  std::fprintf(stderr, "%s\n", status.message.c_str());
  std::exit(1);
}

static void Print(const char* name, const std::vector<float>& values) {
  std::printf("%s:", name);
  for (const float value : values) std::printf(" %.3g", value);
  std::printf("\n");
}

int main() {
  // Five tokens, one head, one channel. Every score is 0, so each output is a mean of values.
  const auto tokens = [](const std::vector<float>& x) {
    return View(x.data(), DType::kF32, {5, 1, 1});
  };
  const std::vector<float> q(5), k(5), v = {1, 3, 5, 10, 20}, dout(5, 1);
  const int32_t boundaries[] = {0, 3, 5};
  const View cu_seqlens(boundaries, DType::kI32, {3});
  std::vector<float> out(5), lse(5), dq(5), dk(5), dv(5);

  const attn::ForwardArgs forward{.inputs = {.q = tokens(q), .k = tokens(k), .v = tokens(v)},
                                  .ragged = attn::Ragged{cu_seqlens, cu_seqlens, 3, 3},
                                  .scoring = {.causal = true},
                                  .out = tokens(out),
                                  .lse = View(lse.data(), DType::kF32, {1, 5})};
  Check(attn::Forward(forward));
  Print("out", out);

  Check(attn::Backward({.inputs = forward.inputs,
                        .ragged = forward.ragged,
                        .scoring = forward.scoring,
                        .out = forward.out,
                        .lse = forward.lse,
                        .dout = tokens(dout),
                        .gradients = {.q = tokens(dq), .k = tokens(dk), .v = tokens(dv)}}));
  Print("dv", dv);

  // A cache of four slots holds two tokens, and gains a third.
  const auto batch_of_one = [](const std::vector<float>& x) {
    return View(x.data(), DType::kF32, {1, static_cast<int64_t>(x.size()), 1, 1});
  };
  const std::vector<float> zero = {0}, value = {8};
  std::vector<float> k_cache(4), v_cache = {1, 3, 0, 0}, next(1);
  const int32_t cached = 2;
  Check(attn::ForwardWithCache({.q = batch_of_one(zero),
                                .k_cache = batch_of_one(k_cache),
                                .v_cache = batch_of_one(v_cache),
                                .k = batch_of_one(zero),
                                .v = batch_of_one(value),
                                .cache_seqlens = View(&cached, DType::kI32, {1}),
                                .out = batch_of_one(next)},
                               attn::Cpu{.threads = 1}));
  Print("next", next);
}
