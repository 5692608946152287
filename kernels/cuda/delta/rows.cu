// What comes before and after the recurrence, for all rows at once. A thread takes four channels
// through the rows of one segment, so a head lies in 8, 16 or 32 neighbouring lanes.
//
// The convolution's last inputs lie in the cells after a layer's matrices, as [3, convolved] with
// the oldest first. Only a sequence's first segment touches them, so it may store where it read.
//
// Order of summation: the taps from the oldest input on. A head's squares in each thread by rising
// channel, and then across lanes, the farthest first.
#include <cstdint>

#include "kernels/cuda/base/ptx.cuh"
#include "kernels/cuda/base/saturate.cuh"
#include "kernels/cuda/delta/kernels.h"

namespace weft::cuda::delta {
namespace {

constexpr int kKept = DeltaShape::kTaps - 1;
static_assert(kKept == 3 && kKept <= kSegmentRows);
static_assert(kSegmentRows <= kHeadSizes[0] / kVectorFloats, "A head has a lane for each row.");

__device__ __forceinline__ int Channel() {
  return (blockIdx.y * kThreads + threadIdx.x) * kVectorFloats;
}

__device__ __forceinline__ float4 LoadVector(const float* from) {
  return *reinterpret_cast<const float4*>(from);
}

// Four activations.
__device__ __forceinline__ uint2& At(const Tensor& tensor, int64_t row, int column) {
  return *reinterpret_cast<uint2*>(static_cast<uint16_t*>(tensor.data) + row * tensor.stride +
                                   column);
}

template <typename Half>
__device__ __forceinline__ float4 Widen(uint2 halves) {
  const float2 low = Unpack<Half>(halves.x);
  const float2 high = Unpack<Half>(halves.y);
  return {low.x, low.y, high.x, high.y};
}

template <typename Function, typename... Vectors>
__device__ __forceinline__ float4 Map(Function f, Vectors... v) {
  return {f(v.x...), f(v.y...), f(v.z...), f(v.w...)};
}

__device__ __forceinline__ float Sigmoid(float x) {
  constexpr float kLog2E = 1.4426950409f;
  return __fdividef(1, 1 + Exp2(-kLog2E * x));
}

__device__ __forceinline__ float Silu(float x) { return x * Sigmoid(x); }

// All of `lanes` call this, and they are whole heads.
__device__ __forceinline__ float SquaresOfHead(float4 x, int head_size, uint32_t lanes) {
  float sum = fmaf(x.w, x.w, fmaf(x.z, x.z, fmaf(x.y, x.y, x.x * x.x)));
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    if (distance * kVectorFloats < head_size) sum += __shfl_xor_sync(lanes, sum, distance);
  }
  return sum;
}

// An error in a decay compounds from token to token, so it gets the precise functions.
__device__ __forceinline__ void WriteGates(const Params& params, int64_t row, int head) {
  const float* in = static_cast<const float*>(params.gates.data) + row * params.gates.stride;
  const float a = in[params.value_heads + head] + params.step_biases[head];
  const float step = fmaxf(a, 0) + log1pf(expf(-fabsf(a)));
  float* out = params.scratch + row * params.scratch_stride + params.convolved();
  reinterpret_cast<Gates*>(out)[head] = {expf(-params.decay_rates[head] * step), Sigmoid(in[head])};
}

__device__ __forceinline__ float4& KeptInput(const Params& params, int32_t state, int index) {
  const int at = index * params.convolved() + Channel();
  const int cell_floats = params.states.cell_floats;
  char* cell = params.states.Cell(state, params.matrix_cells() + at / cell_floats);
  return *reinterpret_cast<float4*>(cell + sizeof(float) * (at % cell_floats));
}

// Gives the inputs that come before the segment. A first segment also does its sequence's stores.
template <typename Half>
__device__ __forceinline__ void TakeEarlierInputs(const Params& params, const Segment& segment,
                                                  float4 (&earlier)[kKept]) {
  const auto input = [&](int row) {
    return Widen<Half>(At(params.qkvz, segment.sequence_start + row, Channel()));
  };
  if (segment.first > 0) {
#pragma unroll
    for (int i = 0; i < kKept; ++i) earlier[i] = input(segment.first - kKept + i);
    return;
  }
  const int32_t from = segment.use.from;
#pragma unroll
  for (int i = 0; i < kKept; ++i)
    earlier[i] = from == kNone ? float4{} : KeptInput(params, from, i);
#pragma unroll
  for (const StateUse::Store& store : segment.use.stores) {
    if (store.state == kNone) continue;
#pragma unroll
    for (int i = 0; i < kKept; ++i) {
      const int row = store.rows - kKept + i;  // At least -2.
      float4 kept = earlier[1];
      if (row == -1) kept = earlier[2];
      if (row >= 0) kept = input(row);
      KeptInput(params, store.state, i) = kept;
    }
  }
}

template <typename Half>
__global__ void __launch_bounds__(kThreads) Convolve(const Params params) {
  const Segment segment = params.segments[blockIdx.x];
  // The blocks of a long recurrence would pile up wherever there is room, and stay there.
  if (segment.sequence_rows <= kSegmentRows) LetNextKernelStart();
  const int rows = segment.rows();
  const int channel = Channel();
  const int value = channel - 2 * params.keys;
  const uint32_t normed_lanes = __ballot_sync(kAllLanes, value < 0);
  if (rows == 0 || value >= params.values) return;
  float4 taps[DeltaShape::kTaps];
#pragma unroll
  for (int i = 0; i < DeltaShape::kTaps; ++i) {
    taps[i] = LoadVector(params.taps + i * params.convolved() + channel);
  }
  AwaitEarlierKernels();

  uint2 inputs[kSegmentRows];
#pragma unroll
  for (int i = 0; i < kSegmentRows; ++i) {
    inputs[i] = i < rows ? At(params.qkvz, segment.start() + i, channel) : uint2{};
  }
  float4 earlier[kKept];
  TakeEarlierInputs<Half>(params, segment, earlier);
  if (const int lane = value % params.value_size / kVectorFloats; value >= 0 && lane < rows) {
    WriteGates(params, segment.start() + lane, value / params.value_size);
  }

  const float length = channel < params.keys ? rsqrtf(params.key_size) : 1;
  float* out = params.scratch + segment.start() * params.scratch_stride + channel;
#pragma unroll
  for (int i = 0; i < kSegmentRows; ++i) {
    if (i == rows) break;
    const float4 newest = Widen<Half>(inputs[i]);
    float4 sum = {};
#pragma unroll
    for (int tap = 0; tap < kKept; ++tap) {
      sum = Map([](float t, float x, float s) { return fmaf(t, x, s); }, taps[tap], earlier[tap],
                sum);
    }
    earlier[0] = earlier[1];
    earlier[1] = earlier[2];
    earlier[2] = newest;
    float4 y = Map([](float t, float x, float s) { return Silu(fmaf(t, x, s)); }, taps[kKept],
                   newest, sum);
    if (value < 0) {
      const float factor = length * rsqrtf(SquaresOfHead(y, params.key_size, normed_lanes) + 1e-6f);
      y = Map([&](float x) { return x * factor; }, y);
    }
    *reinterpret_cast<float4*>(out + i * params.scratch_stride) = y;
  }
}

template <typename Half>
__global__ void __launch_bounds__(kThreads) GatedNorm(const Params params) {
  LetNextKernelStart();
  const Segment segment = params.segments[blockIdx.x];
  const int rows = segment.rows();
  const int value = Channel();
  const uint32_t lanes = __ballot_sync(kAllLanes, value < params.values);
  if (rows == 0 || value >= params.values) return;
  const float4 scale = LoadVector(params.norm_scale + value % params.value_size);
  AwaitEarlierKernels();

  const float* in =
      params.scratch + segment.start() * params.scratch_stride + 2 * params.keys + value;
  float4 results[kSegmentRows];
  uint2 gates[kSegmentRows];
#pragma unroll
  for (int i = 0; i < kSegmentRows; ++i) {
    results[i] = i < rows ? LoadVector(in + i * params.scratch_stride) : float4{};
    gates[i] =
        i < rows ? At(params.qkvz, segment.start() + i, params.convolved() + value) : uint2{};
  }
  const float share = __frcp_rn(params.value_size);
#pragma unroll
  for (int i = 0; i < kSegmentRows; ++i) {
    if (i == rows) break;
    const float squares = SquaresOfHead(results[i], params.value_size, lanes);
    const float factor = rsqrtf(fmaf(squares, share, params.norm_epsilon));
    const float4 y = Map([&](float x, float s, float z) { return x * factor * s * Silu(z); },
                         results[i], scale, Widen<Half>(gates[i]));
    At(params.out, segment.start() + i, value) = {PackSaturated<Half>(y.x, y.y),
                                                  PackSaturated<Half>(y.z, y.w)};
  }
}

}  // namespace

Kernel<Params> ConvolveKernel(DType activations) {
  return {"DeltaNet's convolution", activations == DType::kF16 ? Convolve<F16> : Convolve<BF16>};
}

Kernel<Params> GatedNormKernel(DType activations) {
  return {"DeltaNet's gated norm", activations == DType::kF16 ? GatedNorm<F16> : GatedNorm<BF16>};
}

}  // namespace weft::cuda::delta
