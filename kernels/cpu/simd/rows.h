// Passes over one row: norms, the scores and sums of experts, and the parts of sampling that touch
// the whole vocabulary. A sum is kept in lane index % kLanes, and then taken across lanes.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/vector.h"

namespace weft::cpu {

template <typename Isa>
static void Norm(const NormTask& task, const float* in, float* out) {
  float mean = 0;
  if (task.kind == NormKind::kLayer) {
    Floats sums = {};
    ForEachVector(task.columns,
                  [&](int i, int lanes) WEFT_INLINE_LAMBDA { sums += LoadSome(in + i, lanes); });
    mean = SumOfLanes(sums) / task.columns;
  }
  float inverse = 1;
  if (task.kind != NormKind::kNone) {
    Floats squares = {};
    ForEachVector(task.columns, [&](int i, int lanes) WEFT_INLINE_LAMBDA {
      const Floats x = LoadSome(in + i, lanes, mean) - mean;
      squares = Isa::MulAdd(x, x, squares);
    });
    inverse = 1 / __builtin_sqrtf(SumOfLanes(squares) / task.columns + task.epsilon);
  }
  ForEachVector(task.columns, [&](int i, int lanes) WEFT_INLINE_LAMBDA {
    Floats y = (LoadSome(in + i, lanes) - mean) * inverse * LoadSome(task.scale + i, lanes);
    if (task.bias != nullptr) y += LoadSome(task.bias + i, lanes);
    if (task.adds) y += LoadSome(out + i, lanes);
    StoreSome(y, lanes, out + i);
  });
}

template <typename Isa>
static float CleanLogits(const float* from, int count, float* to) {
  Floats largest = Splat(-kInfinity);
  ForEachVector(count, [&](int i, int lanes) WEFT_INLINE_LAMBDA {
    const Floats logits = Isa::Max(LoadSome(from + i, lanes, -kInfinity), Splat(-kInfinity));
    StoreSome(logits, lanes, to + i);
    largest = Isa::Max(logits, largest);
  });
  return LargestLane<Isa>(largest);
}

template <typename Isa>
static float Largest(const float* values, int count) {
  Floats largest = Splat(-kInfinity);
  ForEachVector(count, [&](int i, int lanes) WEFT_INLINE_LAMBDA {
    largest = Isa::Max(LoadSome(values + i, lanes, -kInfinity), largest);
  });
  return LargestLane<Isa>(largest);
}

template <typename Isa>
static void Score(Routing::Score kind, const float* logits, int count, float* scores) {
  const bool softmax = kind == Routing::Score::kSoftmax;
  const float largest = softmax ? Largest<Isa>(logits, count) : 0;
  Floats sums = {};
  ForEachVector(count, [&](int i, int lanes) WEFT_INLINE_LAMBDA {
    const Floats x = LoadSome(logits + i, lanes, -kInfinity) - largest;
    const Floats score = softmax ? Exp2<Isa>(x * kLog2E) : 1 / (1 + Exp2<Isa>(x * -kLog2E));
    const Floats score_or_nan = x >= -kInfinity ? score : x;
    StoreSome(score_or_nan, lanes, scores + i);
    sums += score_or_nan;
  });
  if (!softmax) return;
  const float total = SumOfLanes(sums);
  ForEachVector(count, [&](int i, int lanes) WEFT_INLINE_LAMBDA {
    StoreSome(LoadSome(scores + i, lanes) / total, lanes, scores + i);
  });
}

template <typename Isa>
static void AddWeighted(float weight, const float* values, int count, float* sums) {
  ForEachVector(count, [&](int i, int lanes) WEFT_INLINE_LAMBDA {
    StoreSome(Isa::MulAdd(Splat(weight), LoadSome(values + i, lanes), LoadSome(sums + i, lanes)),
              lanes, sums + i);
  });
}

using Doubles = double __attribute__((vector_size(sizeof(Floats))));

// Half of the lanes, from kFirst on.
template <int kFirst, int... kLane>
WEFT_INLINE Doubles ToDoubles(Floats v, std::integer_sequence<int, kLane...> /*lanes*/) {
  return __builtin_convertvector(__builtin_shufflevector(v, v, (kFirst + kLane)...), Doubles);
}

// The sum is in double, where it is exact for 2^21 weights of up to 2^32.
template <typename Isa>
static double Weigh(const float* logits, int count, float largest, float temperature,
                    float full_weight, float* weights) {
  constexpr std::make_integer_sequence<int, kLanes / 2> kHalf;
  const float scale = kLog2E / temperature;
  Doubles low = {};
  Doubles high = {};
  ForEachVector(count, [&](int i, int lanes) WEFT_INLINE_LAMBDA {
    const Floats x = LoadSome(logits + i, lanes);
    const Floats below = x == largest ? Floats{} : (x - largest) * scale;
    Floats weight = Isa::Floor(Exp2<Isa>(below) * full_weight);
    if (lanes < kLanes) weight = kLaneIndices < lanes ? weight : Floats{};
    StoreSome(weight, lanes, weights + i);
    low += ToDoubles<0>(weight, kHalf);
    high += ToDoubles<kLanes / 2>(weight, kHalf);
  });
  double sum = 0;
  for (int lane = 0; lane < kLanes / 2; ++lane) sum += low[lane] + high[lane];
  return sum;
}

template <typename Isa>
static int Select(const float* values, int count, float floor, int32_t* indices) {
  int found = 0;
  ForEachVector(count, [&](int i, int lanes) WEFT_INLINE_LAMBDA {
    const int mask = Isa::LaneMask(LoadSome(values + i, lanes) >= floor);
    if (mask == 0) return;
    WEFT_UNROLL
    for (int lane = 0; lane < lanes; ++lane) {
      indices[found] = i + lane;
      found += (mask >> lane) & 1;
    }
  });
  return found;
}

static int RankAmong(const float* values, int count, int index) {
  const Floats value = Splat(values[index]);
  Ints ahead = {};
  ForEachVector(index, [&](int i, int lanes) WEFT_INLINE_LAMBDA {
    ahead -= LoadSome(values + i, lanes, -kInfinity) >= value;
  });
  ForEachVector(count - index, [&](int i, int lanes) WEFT_INLINE_LAMBDA {
    ahead -= LoadSome(values + index + i, lanes, -kInfinity) > value;
  });
  return 1 + AcrossLanes(ahead, [](Ints a, Ints b) { return a + b; })[0];
}

}  // namespace weft::cpu
