#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "kernels/reference/reference.h"

namespace weft::reference {
namespace {

// Norms each run of values that is as long as the norm is wide.
void Normalize(const NormWeights& weights, std::span<float> values) {
  const int width = static_cast<int>(weights.scale.size());
  HostMatrix runs(static_cast<int>(values.size()) / width, width);
  std::ranges::copy(values, runs.values.begin());
  std::ranges::copy(Norm(weights, runs).values, values.begin());
}

constexpr float kLargestF16 = 65504;

void Saturate(std::span<float> head, float limit) {
  for (float& x : head) x = std::clamp(x, -limit, limit);
}

void RoundToInt8(std::span<float> head) {
  while (!head.empty()) {
    const std::span<float> block =
        head.first(std::min<size_t>(KvCacheShape::kInt8Block, head.size()));
    float largest = 0;
    for (const float x : block) largest = std::max(largest, std::abs(x));
    const float scale = RoundTo(DType::kF16, largest / 127);
    for (float& x : block) {
      x = scale == 0 ? 0 : scale * std::clamp(std::nearbyint(x / scale), -127.0f, 127.0f);
    }
    head = head.subspan(block.size());
  }
}

// Leaves a key or a value as the cache holds it. One that is not finite spoils its whole head.
void RoundToCache(DType dtype, bool int8, std::span<float> head) {
  if (!std::ranges::all_of(head, [](float x) { return std::isfinite(x); })) {
    std::ranges::fill(head, std::numeric_limits<float>::quiet_NaN());
  } else if (int8) {
    Saturate(head, 127 * kLargestF16);
    RoundToInt8(head);
  } else {
    if (dtype == DType::kF16) Saturate(head, kLargestF16);
    for (float& x : head) x = RoundTo(dtype, x);
  }
}

}  // namespace

void Rotate(const RotaryTable& table, int position, std::span<float> head) {
  const bool halves = table.style == RotaryStyle::kHalves;
  for (int i = 0; i < table.pairs; ++i) {
    const size_t angle = static_cast<size_t>(position) * table.pairs + i;
    const int first = halves ? i : 2 * i;
    const int second = first + (halves ? table.pairs : 1);
    const double a = head[first];
    const double c = head[second];
    head[first] = a * table.cos[angle] - c * table.sin[angle];
    head[second] = c * table.cos[angle] + a * table.sin[angle];
  }
}

HostMatrix Attention(const AttentionShape& shape, const AttentionOptions& options,
                     const RotaryTable& rotary, DType cache_dtype, HostMatrix qkv, int first_row,
                     const AttentionExtras& extras) {
  const size_t size = shape.head_size;
  const auto head = [&](int position, int index) {
    return qkv[position].subspan(index * size, size);
  };
  for (int position = 0; position < qkv.rows; ++position) {
    if (extras.query_norm != nullptr) {
      const size_t queries = shape.query_heads * size;
      Normalize(*extras.query_norm, qkv[position].first(queries));
      Normalize(*extras.key_norm, qkv[position].subspan(queries, shape.kv_heads * size));
    }
    if (extras.value_norm != nullptr) {
      Normalize(*extras.value_norm, qkv[position].last(shape.kv_heads * size));
    }
    for (int h = 0; h < shape.query_heads + shape.kv_heads; ++h) {
      Rotate(rotary, position, head(position, h));
    }
    for (int h = shape.query_heads; h < shape.query_heads + 2 * shape.kv_heads; ++h) {
      RoundToCache(cache_dtype, extras.int8_cache, head(position, h));
    }
  }

  HostMatrix out(qkv.rows - first_row, shape.query_heads * shape.head_size);
  for (int position = first_row; position < qkv.rows; ++position) {
    const int oldest = options.window > 0 ? std::max(0, position + 1 - options.window) : 0;
    const double scale =
        double{options.scale} * (rotary.query_gains.empty() ? 1 : rotary.query_gains[position]);
    for (int h = 0; h < shape.query_heads; ++h) {
      const int key_head = shape.query_heads + h / (shape.query_heads / shape.kv_heads);
      const std::span<float> query = head(position, h);
      std::vector<double> scores;
      for (int seen = oldest; seen <= position; ++seen) {
        const double score = scale * std::inner_product(query.begin(), query.end(),
                                                        head(seen, key_head).begin(), 0.0);
        scores.push_back(
            options.softcap == 0 ? score : options.softcap * std::tanh(score / options.softcap));
      }
      if (!extras.sinks.empty()) scores.push_back(extras.sinks[h]);
      const double largest = std::ranges::max(scores);
      double total = extras.sinks.empty() ? 0 : std::exp(scores.back() - largest);
      std::vector<double> sums(size);
      for (int seen = oldest; seen <= position; ++seen) {
        const double weight = std::exp(scores[seen - oldest] - largest);
        const std::span<float> value = head(seen, key_head + shape.kv_heads);
        total += weight;
        for (size_t c = 0; c < size; ++c) sums[c] += weight * value[c];
      }
      for (size_t c = 0; c < size; ++c) out[position - first_row][h * size + c] = sums[c] / total;
    }
  }
  return out;
}

HostMatrix LatentAttention(const LatentWeights& weights, const RotaryTable& rotary,
                           DType cache_dtype, HostMatrix queries, HostMatrix latents) {
  const auto [heads, latent, rotated, key_size, value_size] = weights.shape;
  const int rows = queries.rows;
  HostMatrix cached(rows, latent);
  for (int position = 0; position < rows; ++position) {
    Normalize(weights.norm, latents[position].first(latent));
    Rotate(rotary, position, latents[position].last(rotated));
    RoundToCache(cache_dtype, /*int8=*/false, latents[position]);
    std::ranges::copy(latents[position].first(latent), cached[position].begin());
  }
  const HostMatrix expanded = Linear({weights.expansion}, cached);

  // From here on it is ordinary attention, with each head padded by zeros to one size.
  const size_t query_size = key_size + rotated;
  const int size = std::max(key_size + rotated, value_size);
  HostMatrix out(rows, heads * value_size);
  for (size_t h = 0; h < heads; ++h) {
    HostMatrix qkv(rows, 3 * size);
    for (int position = 0; position < rows; ++position) {
      const std::span<float> query = queries[position].subspan(h * query_size, query_size);
      const auto key_and_value = expanded[position].subspan(h * (key_size + value_size));
      const auto key = qkv[position].begin() + size;
      Rotate(rotary, position, query.last(rotated));
      std::ranges::copy(query, qkv[position].begin());
      std::ranges::copy(key_and_value.first(key_size), key);
      std::ranges::copy(latents[position].last(rotated), key + key_size);
      std::ranges::copy(key_and_value.subspan(key_size, value_size), key + size);
    }
    const HostMatrix head = Attention({1, 1, size}, {.scale = weights.scale},
                                      {.query_gains = rotary.query_gains}, DType::kF32, qkv);
    for (int position = 0; position < rows; ++position) {
      std::copy_n(head[position].begin(), value_size, &out[position][h * value_size]);
    }
  }
  return out;
}

}  // namespace weft::reference
