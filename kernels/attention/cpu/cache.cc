#include "kernels/attention/cpu/cache.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/half.h"

namespace weft::attn {
namespace {

weft::DType Storage(DType dtype) {
  if (dtype == DType::kF32) return weft::DType::kF32;
  return dtype == DType::kF16 ? weft::DType::kF16 : weft::DType::kBF16;
}

void Rotate(const Problem& p, const char* from, int position, char* to) {
  std::memcpy(to, from, static_cast<size_t>(p.head_size) * BytesOf(p.dtype));
  const auto load = [](const char* row, DType dtype, int index) {
    return LoadFloat(row, Storage(dtype), index);
  };
  for (int channel = 0; channel < 2 * p.append.pairs; ++channel) {
    StoreFloat(Rotated(p, from, position, channel, load), to, Storage(p.dtype), channel);
  }
}

}  // namespace

void AppendToCache(const Problem& p, const Rows& rotated, const Workers& workers) {
  const int queries = p.append.pairs > 0 ? p.query_tokens : 0;
  const int tokens = std::max(p.append.tokens, queries);
  workers.ForEach(int64_t{p.batch} * tokens, 0, [&](int64_t task, float* /*scratch*/) {
    const auto b = static_cast<int>(task / tokens);
    const auto token = static_cast<int>(task % tokens);
    const int before = p.CachedBefore(b);
    for (int head = 0; token < queries && head < p.heads; ++head) {
      Rotate(p, p.q.At(b, token, head), before + (p.append.queries_advance ? token : 0),
             rotated.At(b, token, head));
    }
    if (token >= p.append.tokens) return;
    const Slot slot = p.SlotAt(p.Locate(b), before + token);
    for (int head = 0; head < p.kv_heads; ++head) {
      Rotate(p, p.append.k.At(b, token, head), before + token,
             p.k.At(slot.batch, slot.token, head));
      std::memcpy(p.v.At(slot.batch, slot.token, head), p.append.v.At(b, token, head),
                  static_cast<size_t>(p.head_size) * BytesOf(p.dtype));
    }
  });
}

void MergePartials(const Problem& p, const Rows& partials, const Workers& workers) {
  workers.ForEach(p.rows(), p.head_size, [&](int64_t row, float* total) {
    const auto head = static_cast<int>(row % p.heads);
    const auto query = static_cast<int>(row / p.heads % p.query_tokens);
    const Sequence s = p.Locate(static_cast<int>(row / p.heads / p.query_tokens));
    const auto partial = [&](int split) { return PartialOf(p, partials, s, query, head, split); };
    float largest = -0x1p127f;
    for (int split = 0; split < p.splits; ++split) {
      largest = std::max(largest, partial(split)[p.head_size]);
    }
    float sum = 0;
    std::fill_n(total, p.head_size, 0.f);
    for (int split = 0; split < p.splits; ++split) {
      const float* channels = partial(split);
      const float weight = std::exp(channels[p.head_size] - largest);
      sum += weight;
      for (int i = 0; i < p.head_size; ++i) total[i] += weight * channels[i];
    }
    for (int i = 0; i < p.head_size; ++i) {
      StoreFloat(sum == 0 ? 0 : total[i] / sum, s.Query(p.out, query, head), Storage(p.dtype), i);
    }
    if (p.lse.data == nullptr) return;
    s.Number(p.lse, query, head) = sum == 0 ? INFINITY : largest + std::log(sum);
  });
}

}  // namespace weft::attn
