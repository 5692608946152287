#include "tests/kernels/library/naive.h"

#include <algorithm>
#include <cmath>
#include <sstream>

namespace weft::attn {
namespace {

double Dot(const double* a, const double* b, size_t count) {
  double sum = 0;
  for (size_t i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

void AddScaled(double factor, const double* from, size_t count, double* to) {
  for (size_t i = 0; i < count; ++i) to[i] += factor * from[i];
}

// One sequence, whose tokens start at `first_query` and `first_key`, and one query head.
void AttendHead(const NaiveInput& in, std::optional<DType> low, size_t b, size_t head,
                size_t first_query, size_t first_key, NaiveResult& result) {
  const auto round = [&](double x) { return low ? RoundTo(*low, x) : x; };
  const size_t size = in.head_size;
  const size_t keys = in.keys[b];
  const Scoring& scoring = in.scoring;
  const double scale = scoring.softmax_scale.value_or(1 / std::sqrt(static_cast<double>(size)));
  const double cap = scoring.softcap;
  const double boost = 1 / (1 - double{in.dropout_p});
  const auto key_at = [&](size_t j) {
    return ((first_key + j) * in.kv_heads + head / (in.heads / in.kv_heads)) * size;
  };
  Values k(keys * size), v(k.size()), dk(k.size()), dv(k.size());
  for (size_t i = 0; i < k.size(); ++i) {
    k[i] = round(in.k[key_at(i / size) + i % size] * scale);
    v[i] = round(in.v[key_at(i / size) + i % size] * boost);
  }

  Values weights(keys), slopes_of_cap(keys, 1), gradients(keys);
  for (int64_t i = 0; i < in.queries[b]; ++i) {
    const size_t row = (first_query + i) * in.heads + head;
    const int64_t position = i + in.keys[b] - in.queries[b];
    const int64_t right = scoring.causal ? 0 : scoring.window_right;
    const auto reach = [](int64_t bound) {
      return bound < 0 || bound > INT32_MAX ? INT32_MAX : bound;
    };
    const int64_t first = std::max<int64_t>(position - reach(scoring.window_left), 0);
    const int64_t end = std::min<int64_t>(position + reach(right) + 1, in.keys[b]);
    if (first >= end) continue;

    const double* q = &in.q[row * size];
    for (int64_t j = first; j < end; ++j) {
      double score = round(Dot(q, &k[j * size], size));
      if (cap > 0) {
        const double capped = round(std::tanh(round(score / cap)));
        slopes_of_cap[j] = 1 - capped * capped;
        score = round(capped * cap);
      }
      const double slope = in.slopes.empty() ? 0 : in.slopes[b * in.heads + head];
      weights[j] = score - slope * static_cast<double>(std::abs(position - j));
    }
    const double largest = *std::max_element(&weights[first], weights.data() + end);
    double sum = 0;
    for (int64_t j = first; j < end; ++j) sum += weights[j] = std::exp(weights[j] - largest);
    result.lse[row] = RoundTo(DType::kF32, largest + std::log(sum));

    const size_t cell = ((b * in.heads + head) * in.max_queries + i) * in.max_keys;
    double mean = 0;
    for (int64_t j = first; j < end; ++j) {
      const double weight = weights[j] = round(weights[j] / sum);
      const bool dropped = !in.signs.empty() && std::signbit(in.signs[cell + j]);
      if (in.max_keys > 0) result.probabilities[cell + j] = dropped ? -weight : weight;
      gradients[j] = 0;
      if (dropped) continue;
      AddScaled(weight, &v[j * size], size, &result.out[row * size]);
      if (in.dout.empty()) continue;
      AddScaled(weight, &in.dout[row * size], size, &dv[j * size]);
      gradients[j] = round(Dot(&in.dout[row * size], &v[j * size], size));
      mean += weight * gradients[j];
    }
    for (int64_t j = first; j < end && !in.dout.empty(); ++j) {
      const double ds = round(round(weights[j] * (gradients[j] - mean)) * slopes_of_cap[j]);
      AddScaled(ds, &k[j * size], size, &result.dq[row * size]);
      AddScaled(ds, q, size, &dk[j * size]);
    }
  }
  for (size_t i = 0; i < k.size(); ++i) {
    result.dk[key_at(i / size) + i % size] += round(round(dk[i]) * scale);
    result.dv[key_at(i / size) + i % size] += round(round(dv[i]) * boost);
  }
}

}  // namespace

NaiveResult Naive(const NaiveInput& in, std::optional<DType> low) {
  NaiveResult result{Values(in.q.size()),
                     Values(in.q.size()),
                     Values(in.k.size()),
                     Values(in.k.size()),
                     Values(in.q.size() / in.head_size, INFINITY),
                     Values(in.queries.size() * in.heads * in.max_queries * in.max_keys)};
  size_t first_query = 0;
  size_t first_key = 0;
  for (size_t b = 0; b < in.queries.size(); ++b) {
    for (size_t head = 0; head < in.heads; ++head) {
      AttendHead(in, low, b, head, first_query, first_key, result);
    }
    first_query += in.queries[b];
    first_key += in.keys[b];
  }
  return result;
}

std::string BreachOfErrorRule(const Values& got, const Values& exact, const Values& low,
                              DType dtype, double times, double slack) {
  if (got.size() != exact.size()) return "the sizes differ";
  double error = 0;
  double low_error = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::isinf(exact[i]) && got[i] == exact[i]) continue;
    if (!std::isfinite(got[i] - exact[i])) {
      return "element " + std::to_string(i) + " is " + std::to_string(got[i]);
    }
    error = std::max(error, std::abs(got[i] - RoundTo(dtype, exact[i])));
    low_error = std::max(low_error, std::abs(RoundTo(dtype, low[i]) - RoundTo(dtype, exact[i])));
  }
  if (error <= times * low_error + slack) return "";
  std::ostringstream text;
  text << "the error is " << error << ", and that of naive attention " << low_error;
  return text.str();
}

void DrawScoring(Random& random, int keys, NaiveInput& in) {
  in.scoring.causal = random.Below(2) == 0;
  if (random.Below(3) == 0) {
    in.scoring.window_left = random.Below(keys + 1) - 1;
    in.scoring.window_right = random.Below(keys + 1) - 1;
  }
  if (random.Below(4) == 0) in.scoring.softcap = 50;
  if (random.Below(4) == 0) in.scoring.softmax_scale = random.Uniform(-0.1f, 0.2f);
  if (random.Below(3) == 0) {
    const auto slopes = random.Floats(static_cast<int>(in.queries.size()) * in.heads, 0, 0.3f);
    in.slopes.assign(slopes.begin(), slopes.end());
  }
}

std::string Describe(const NaiveInput& in, DType dtype) {
  std::ostringstream text;
  text << "type " << static_cast<int>(dtype) << ", heads " << in.heads << "/" << in.kv_heads
       << " x " << in.head_size << ", causal " << in.scoring.causal << ", window "
       << in.scoring.window_left << " " << in.scoring.window_right << ", softcap "
       << in.scoring.softcap << ", ALiBi " << !in.slopes.empty() << ", dropout " << in.dropout_p
       << ", lengths";
  for (size_t b = 0; b < in.queries.size(); ++b) text << " " << in.queries[b] << "x" << in.keys[b];
  return text.str();
}

}  // namespace weft::attn
