// Gated DeltaNet, in f32 and a token at a time.
//
// A cell is 32 columns of a head's matrix S, as strips of [key_size][kTileColumns]. A lane is a
// column, and no column depends on another. So a strip stays in the L1 cache for all of a task's
// tokens, and each token sweeps it once, at four operations for each element: two to update it, one
// for this token's S'q, and one for the next token's S'k.
//
// Those sums are one chain over the even rows of S plus one over the odd rows, in every kind of
// sweep. The convolution is one chain from its oldest tap, and squares are summed as in rows.h.
#pragma once

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd/linear.h"
#include "kernels/cpu/simd/rows.h"
#include "kernels/cpu/simd/vector.h"

namespace weft::cpu {

// A head's rows lie far apart, where no hardware prefetcher finds them.
WEFT_INLINE void PrefetchFloats(const float* values, int count) {
  for (int i = 0; i < count; i += kMostLanes) __builtin_prefetch(values + i);
}

template <typename Isa>
static void Convolve(const ConvolutionTask& task) {
  constexpr int kRowsAhead = 4;
  constexpr int kNewest = DeltaShape::kTaps - 1;
  const int64_t channels = task.channels;
  const float* taps = task.taps;
  float* history = task.history;
  for (int row = 0; row < task.rows; ++row) {
    float* values = task.values + row * task.stride;
    if (row + kRowsAhead < task.rows) {
      PrefetchFloats(values + kRowsAhead * task.stride, task.channels);
    }
    Floats squares = {};
    for (int i = 0; i < channels; i += kLanes) {
      Floats sum = Load(history + i) * Load(taps + i);
      WEFT_UNROLL
      for (int tap = 1; tap <= kNewest; ++tap) {
        const Floats x = Load(tap == kNewest ? values + i : history + tap * channels + i);
        sum = Isa::MulAdd(x, Load(taps + tap * channels + i), sum);
        Store(x, history + (tap - 1) * channels + i);
      }
      const Floats y = Gate<Isa>(sum, sum);
      Store(y, values + i);
      squares = Isa::MulAdd(y, y, squares);
    }
    if (task.length == 0) continue;
    const float factor = task.length / __builtin_sqrtf(SumOfLanes(squares) + 1e-6f);
    for (int i = 0; i < channels; i += kLanes) Store(Load(values + i) * factor, values + i);
  }
}

// max(x, 0) + log(1 + e), where e = exp(-|x|). The logarithm is 2 atanh(s) with s = e / (2 + e),
// whose series keeps its relative precision however small e is.
template <typename Isa>
WEFT_INLINE Floats Softplus(Floats x) {
  const Floats e = Exp2<Isa>(Isa::Min(x, -x) * kLog2E);
  const Floats s = e / (2 + e);
  Floats series = {};
  WEFT_UNROLL
  for (int n = 13; n > 0; n -= 2) series = Isa::MulAdd(series, s * s, Splat(2.0f / n));
  return Isa::MulAdd(series, s, Isa::Max(x, Floats{}));
}

// For the kLanes rows from `first` on, the factors on S and on what it gains. A gate that is not
// finite gives NaN.
template <typename Isa>
WEFT_INLINE void OpenGates(const RecurrenceTask& task, int first, float* decays, float* strengths) {
  Floats a = {};
  Floats b = {};
  for (int lane = 0; lane < Lesser(kLanes, task.rows - first); ++lane) {
    a[lane] = task.a[(first + lane) * task.gate_stride];
    b[lane] = task.b[(first + lane) * task.gate_stride];
  }
  Store(Exp2<Isa>(Softplus<Isa>(a + task.step_bias) * task.decay_rate * -kLog2E) + 0 * a, decays);
  Store(Gate<Isa>(1 + 0 * b, b), strengths);
}

// One pass over a strip.
struct Sweep {
  enum Kind {
    kOpening,  // Only recalls, for a task's first token.
    kMiddle,
    kClosing,  // Only updates. It fetches the next strip instead, for which decoding would wait.
  };

  const float* from;
  float* to;
  const float* next_strip;
  int key_size;
  const float* query;
  const float* key;
  const float* next_key;
  float decay;
  Floats gained[2];    // S becomes decay * S + key * gained'.
  Floats result[2];    // S'query, after that.
  Floats recalled[2];  // S'next_key, likewise.
};

template <typename Isa, Sweep::Kind kKind>
WEFT_INLINE void RunSweep(Sweep& sweep) {
  Floats results[2][2] = {};
  Floats recalled[2][2] = {};
  for (int64_t pair = 0; pair < sweep.key_size; pair += 2) {
    WEFT_UNROLL
    for (int odd = 0; odd < 2; ++odd) {
      const int64_t row = pair + odd;
      const Floats key = Splat(sweep.key[row]);
      const Floats query = Splat(sweep.query[row]);
      const Floats next_key = Splat(sweep.next_key[row]);
      WEFT_UNROLL
      for (int64_t half = 0; half < 2; ++half) {
        const int64_t at = row * kTileColumns + half * kLanes;
        Floats s = Load(sweep.from + at);
        if constexpr (kKind != Sweep::kOpening) {
          s = Isa::MulAdd(key, sweep.gained[half], s * sweep.decay);
          Store(s, sweep.to + at);
          results[odd][half] = Isa::MulAdd(query, s, results[odd][half]);
        }
        if constexpr (kKind != Sweep::kClosing) {
          recalled[odd][half] = Isa::MulAdd(next_key, s, recalled[odd][half]);
        } else if ((int64_t{odd} * kTileColumns + half * kLanes) % kMostLanes == 0) {
          __builtin_prefetch(sweep.next_strip + at, 0, 2);
        }
      }
    }
  }
  WEFT_UNROLL
  for (int half = 0; half < 2; ++half) {
    sweep.result[half] = results[0][half] + results[1][half];
    sweep.recalled[half] = recalled[0][half] + recalled[1][half];
  }
}

template <typename Isa>
static void Recur(const RecurrenceTask& task) {
  constexpr int kRowsAhead = 3;
  for (int64_t column = 0; column < DeltaShape::kCellColumns; column += kTileColumns) {
    const int64_t strip = column * task.key_size;
    Sweep sweep{.from = task.from + strip,
                .to = task.to + strip,
                .next_strip = task.next_cell + strip,
                .key_size = task.key_size,
                .query = task.queries,
                .key = task.keys,
                .next_key = task.keys};
    RunSweep<Isa, Sweep::kOpening>(sweep);
    float decays[kLanes];
    float strengths[kLanes];
    for (int row = 0; row < task.rows; ++row) {
      if (row % kLanes == 0) OpenGates<Isa>(task, row, decays, strengths);
      float* values = task.values + row * task.stride + column;
      sweep.query = task.queries + row * task.stride;
      sweep.key = sweep.next_key;
      sweep.decay = decays[row % kLanes];
      WEFT_UNROLL
      for (int64_t half = 0; half < 2; ++half) {
        const Floats missing =
            Isa::MulAdd(Splat(-sweep.decay), sweep.recalled[half], Load(values + half * kLanes));
        sweep.gained[half] = missing * strengths[row % kLanes];
      }
      if (row + kRowsAhead < task.rows) {
        PrefetchFloats(sweep.query + kRowsAhead * task.stride, task.key_size);
        PrefetchFloats(sweep.key + kRowsAhead * task.stride, task.key_size);
        PrefetchFloats(values + kRowsAhead * task.stride, kTileColumns);
      }
      if (row + 1 < task.rows) {
        sweep.next_key += task.stride;
        RunSweep<Isa, Sweep::kMiddle>(sweep);
      } else {
        RunSweep<Isa, Sweep::kClosing>(sweep);
      }
      Store(sweep.result[0], values);
      Store(sweep.result[1], values + kLanes);
      sweep.from = sweep.to;
    }
  }
}

template <typename Isa>
static void GatedNorm(const NormTask& task, const float* in, const float* gates, float* out) {
  Norm<Isa>(task, in, out);
  for (int i = 0; i < task.columns; i += kLanes) {
    const Floats z = Load(gates + i);
    Store(Load(out + i) * Gate<Isa>(z, z), out + i);
  }
}

}  // namespace weft::cpu
