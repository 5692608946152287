#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "kernels/reference/reference.h"

namespace weft::reference {
namespace {

constexpr double kFullWeight = 0x1p32;

// Zero for the largest logit itself, even if it is infinite.
double Below(float largest, float logit) { return logit == largest ? 0 : double{logit} - largest; }

// Likeliest first; the lowest id among equals.
std::vector<int32_t> Ranked(std::span<const float> logits) {
  std::vector<int32_t> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  std::sort(tokens.begin(), tokens.end(), [&](int32_t a, int32_t b) {
    return logits[a] != logits[b] ? logits[a] > logits[b] : a < b;
  });
  return tokens;
}

std::vector<float> Adjusted(std::span<const float> raw, const Sampling& sampling,
                            std::span<const LogitBias> biases, const History& history,
                            std::span<const uint32_t> mask) {
  std::vector<float> logits(raw.begin(), raw.end());
  for (const LogitBias& bias : biases) logits[bias.token] += bias.bias;
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    const auto count = static_cast<float>(std::ranges::count(history.output, token));
    float& x = logits[token];
    if (count > 0 || std::ranges::count(history.prompt, token) > 0) {
      x = x > 0 ? x / sampling.repetition_penalty : x * sampling.repetition_penalty;
    }
    if (count > 0) x -= count * sampling.frequency_penalty + sampling.presence_penalty;
    const bool allowed = mask.empty() || (mask[token / 32] >> token % 32 & 1) != 0;
    if (std::isnan(x) || !allowed) x = -std::numeric_limits<float>::infinity();
  }
  return logits;
}

int32_t Draw(const std::vector<uint64_t>& weights, uint64_t draw) {
  const uint64_t total = std::accumulate(weights.begin(), weights.end(), uint64_t{0});
  const auto target = static_cast<uint64_t>((static_cast<__uint128_t>(draw) * total) >> 64);
  int32_t token = 0;
  for (uint64_t running = weights[0]; running <= target;) running += weights[++token];
  return token;
}

}  // namespace

std::vector<uint64_t> SamplingWeights(std::span<const float> raw, const Sampling& sampling,
                                      std::span<const LogitBias> biases, const History& history,
                                      std::span<const uint32_t> mask) {
  const std::vector<float> logits = Adjusted(raw, sampling, biases, history, mask);
  std::vector<int32_t> ranked = Ranked(logits);
  std::vector<uint64_t> weights(logits.size());
  if (sampling.temperature == 0) {
    weights[ranked[0]] = kFullWeight;
    return weights;
  }

  if (sampling.top_k > 0 && sampling.top_k < std::ssize(ranked)) {
    const float kth = logits[ranked[sampling.top_k - 1]];
    std::erase_if(ranked, [&](int32_t token) { return logits[token] < kth; });
  }
  const float largest = logits[ranked[0]];
  uint64_t total = 0;
  for (const int32_t token : ranked) {
    weights[token] = kFullWeight * std::exp(Below(largest, logits[token]) / sampling.temperature);
    total += weights[token];
  }

  uint64_t running = 0;
  uint64_t above = 0;
  float previous = largest;
  for (const int32_t token : ranked) {
    if (logits[token] != previous) above = running;
    previous = logits[token];
    running += weights[token];
    const bool in_nucleus = above == 0 || above < double{sampling.top_p} * total;
    if (!in_nucleus || weights[token] < sampling.min_p * kFullWeight) weights[token] = 0;
  }
  return weights;
}

SampleResult Sample(std::span<const float> logits, const SampleRow& row,
                    std::span<const LogitBias> biases, const History& history,
                    std::span<const uint32_t> masks) {
  SampleResult result;
  result.finite = std::ranges::all_of(logits, [](float x) { return std::isfinite(x); });
  if (row.scored_token != kNone) {
    result.chosen.token = row.scored_token;
  } else if (result.finite) {
    biases = biases.subspan(row.first_bias, row.bias_count);
    const auto mask = row.mask == kNone ? masks.first(0) : masks.subspan(row.mask);
    result.chosen.token =
        Draw(SamplingWeights(logits, row.sampling, biases, history, mask), row.draw);
  }
  if (!result.finite || row.top_logprobs == kNone) return result;

  const std::vector<int32_t> ranked = Ranked(logits);
  const float largest = logits[ranked[0]];
  double total = 0;
  for (const float x : logits) total += std::exp(Below(largest, x));
  const auto describe = [&](int32_t token) {
    return TokenLogprob{token, static_cast<float>(Below(largest, logits[token]) - std::log(total))};
  };
  result.chosen = describe(result.chosen.token);
  result.rank = 1 + (std::ranges::find(ranked, result.chosen.token) - ranked.begin());
  for (int i = 0; i < row.top_logprobs && i < std::ssize(ranked); ++i) {
    result.top[i] = describe(ranked[i]);
  }
  return result;
}

}  // namespace weft::reference
