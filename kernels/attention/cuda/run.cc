// Plans and launches the CUDA kernels. It reads no device memory, allocates none and never waits,
// so a call can be recorded in a graph.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <string>

#include "kernels/attention/cuda/kernels.h"
#include "kernels/attention/devices.h"
#include "kernels/attention/refusal.h"

namespace weft::attn {
namespace {

using gpu::Params;
using gpu::TiledKernel;

// Up to this many rows, narrow tiles waste less than a wide one.
constexpr int kMostNarrowRows = 32;
constexpr int kFewestKeysInSplit = 256;

void Check(cudaError_t result, const std::string& action) {
  if (result == cudaSuccess) return;
  throw Refusal{Status::Code::kDeviceError,
                "CUDA failed while " + action + ": " + cudaGetErrorString(result)};
}

int Attribute(cudaDeviceAttr attribute) {
  int device = 0;
  int value = 0;
  Check(cudaGetDevice(&device), "finding the device");
  Check(cudaDeviceGetAttribute(&value, attribute, device), "asking about the device");
  return value;
}

void Launch(const cuda::Kernel<Params>& kernel, int64_t blocks, int threads, size_t shared_bytes,
            Params params, const Cuda& cuda) {
  if (blocks == 0) return;
  if (blocks > INT32_MAX) Check(cudaErrorInvalidConfiguration, "launching too many blocks");
  const auto* function = reinterpret_cast<const void*>(kernel.function);
  cudaError_t result = cudaSuccess;
  if (shared_bytes > size_t{48} * 1024) {
    result = cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                  static_cast<int>(shared_bytes));
  }
  void* arguments[] = {&params};
  if (result == cudaSuccess) {
    result = cudaLaunchKernel(function, static_cast<unsigned>(blocks), threads, arguments,
                              shared_bytes, cuda.stream);
  }
  if (result != cudaSuccess) Check(result, std::string("launching ") + kernel.name);
}

void LaunchElementwise(const cuda::Kernel<Params>& kernel, int64_t blocks, const Params& params,
                       const Cuda& cuda) {
  Launch(kernel, blocks, gpu::kElementwiseThreads, 0, params, cuda);
}

// `rows` is the most that a sequence is expected to have.
void LaunchTiled(const TiledKernel& tiled, int rows, Params params, const Cuda& cuda) {
  params.tiles = std::max(CeilDiv(rows, tiled.rows), 1);
  const int64_t runs = int64_t{params.sequences()} * params.kv_heads * params.splits;
  Launch(tiled.kernel, runs * params.tiles, gpu::kThreads, tiled.shared_bytes, params, cuda);
}

char* Scratch(size_t bytes, const Cuda& cuda) {
  if (bytes == 0) return nullptr;
  if (!cuda.scratch) Refuse("Cuda::scratch is missing, and this call needs ", bytes, " bytes");
  void* memory = cuda.scratch(bytes);
  if (memory == nullptr) {
    throw Refusal{Status::Code::kOutOfMemory,
                  "Cuda::scratch could not give " + std::to_string(bytes) + " bytes"};
  }
  if (reinterpret_cast<uintptr_t>(memory) % 16 != 0) {
    Refuse("Cuda::scratch gave memory that is not aligned to 16 bytes");
  }
  return static_cast<char*>(memory);
}

bool IsAligned(const Problem& p) {
  uint64_t bits = uint64_t{2} * p.head_size;
  for (const Rows& rows : {p.q, p.k, p.v, p.out, p.dout, p.dq, p.dk, p.dv}) {
    bits |= reinterpret_cast<uintptr_t>(rows.data) | rows.batch | rows.token | rows.head;
  }
  return bits % 16 == 0;
}

Params Prepare(const Problem& problem) {
  if (problem.dtype == DType::kF32) Refuse("q is float32; on CUDA it must be float16 or bfloat16");
  if (Attribute(cudaDevAttrComputeCapabilityMajor) < 8) {
    throw Refusal{Status::Code::kDeviceError, "the GPU is older than Ampere (sm_80)"};
  }
  Params params{problem};
  params.aligned = IsAligned(problem);
  params.reshapes = problem.softcap > 0 || problem.slopes.data != nullptr || problem.scale <= 0;
  return params;
}

int MostRows(const Problem& p) { return std::min(p.max_queries, p.query_tokens) * p.group; }

// Enough for three blocks on each multiprocessor, which is as many as it holds.
int ChooseSplits(const Problem& p, int tile_rows) {
  const int64_t blocks = int64_t{p.batch} * p.kv_heads * CeilDiv(MostRows(p), tile_rows);
  const int64_t room = 3 * int64_t{Attribute(cudaDevAttrMultiProcessorCount)};
  const int keys = std::min(p.key_tokens, p.window_left + p.query_tokens);
  const int64_t most = std::clamp(keys / kFewestKeysInSplit, 1, kMaxSplits);
  return static_cast<int>(std::clamp<int64_t>(room / std::max<int64_t>(blocks, 1), 1, most));
}

}  // namespace

bool BuiltWithCuda() { return true; }

void RunForward(const Problem& problem, const Cuda& cuda) {
  Params p = Prepare(problem);
  const TiledKernel forward = gpu::ForwardKernel(
      p, MostRows(p) <= kMostNarrowRows ? gpu::TileKind::kNarrow : gpu::TileKind::kWide);
  if (p.splits == 0) p.splits = ChooseSplits(p, forward.rows);

  const int64_t rotated_row = p.append.pairs > 0 ? RoundUp(2 * p.head_size, 16) : 0;
  const int64_t partials_row = p.splits > 1 ? int64_t{4} * p.splits * p.partial_floats() : 0;
  char* scratch = Scratch(p.rows() * (rotated_row + partials_row), cuda);
  p.rotated = p.DenseRows(scratch, rotated_row);
  p.partials = p.DenseRows(scratch + p.rows() * rotated_row, partials_row);

  if (p.append.tokens > 0 || p.append.pairs > 0) {
    const int64_t tokens = std::max(p.append.tokens, p.query_tokens);
    LaunchElementwise(gpu::AppendKernel(), p.batch * tokens, p, cuda);
    if (p.append.pairs > 0) p.q = p.rotated;
  }
  LaunchTiled(forward, MostRows(p), p, cuda);
  if (p.splits > 1) LaunchElementwise(gpu::MergeKernel(), p.rows(), p, cuda);
  if (p.probabilities.data != nullptr) {
    LaunchElementwise(gpu::ProbabilitiesKernel(), int64_t{p.batch} * p.heads * p.max_queries, p,
                      cuda);
  }
}

void RunBackward(const Problem& problem, const Cuda& cuda) {
  Params p = Prepare(problem);
  // Queries are next to each other, as KeyGradients reads them.
  const int64_t head = sizeof(float) * p.query_tokens;
  p.deltas = {Scratch(sizeof(float) * p.rows(), cuda), p.cu_queries ? 0 : p.heads * head,
              sizeof(float), head};
  LaunchTiled(gpu::QueryGradientKernel(p), MostRows(p), p, cuda);
  LaunchTiled(gpu::KeyGradientKernel(p), std::min(p.max_keys, p.key_tokens), p, cuda);
}

}  // namespace weft::attn
