// CUDA's place, and what only a GPU must survive. The simulator, or compute-sanitizer, fails any
// access out of bounds.
#include <cuda_runtime_api.h>
#include <gmock/gmock.h>

#include <deque>

#include "kernels/check.h"
#include "tests/kernels/library/place_test.h"

namespace weft::attn {
namespace {

void Must(cudaError_t result) {
  if (result != cudaSuccess) std::fprintf(stderr, "%s\n", cudaGetErrorString(result));
  WEFT_CHECK(result == cudaSuccess);
}

// It does not wait for the default stream, so a launch on the wrong one gives a wrong result.
cudaStream_t Stream() {
  static cudaStream_t stream = nullptr;
  if (stream == nullptr) Must(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

std::shared_ptr<void> Allocate(size_t bytes) {
  void* memory = nullptr;
  Must(cudaMalloc(&memory, bytes));
  return {memory, cudaFree};
}

void Copy(void* to, const void* from, size_t bytes) {
  Must(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, Stream()));
  Must(cudaStreamSynchronize(Stream()));
}

void* Scratch(size_t bytes) {
  static void* memory = nullptr;
  Must(cudaStreamSynchronize(Stream()));
  Must(cudaFree(memory));
  Must(cudaMalloc(&memory, bytes));
  return memory;
}

}  // namespace

std::vector<Place> Places() {
  return {{"cuda", Cuda{Stream(), Scratch}, {DType::kF16, DType::kBF16}, Allocate, Copy}};
}

namespace {

class CudaTest : public testing::Test {
 protected:
  Array& Make(const std::vector<int64_t>& shape, DType dtype = DType::kF16) {
    Array& array = arrays_.emplace_back(place_, dtype, shape);
    return array.Write(Normal(random_, array.size(), dtype));
  }

  // Mostly near the edges of what would be valid, for a limit of `limit`.
  View Wild(const std::vector<int64_t>& shape, int limit) {
    Array& array = arrays_.emplace_back(place_, DType::kI32, shape);
    Values values(array.size());
    for (double& value : values) {
      const int choices[] = {
          INT32_MIN,           INT32_MAX, -1, 0, limit, limit + 1, random_.Below(limit),
          random_.Below(limit)};
      value = choices[random_.Below(std::size(choices))];
    }
    return array.Write(values).view();
  }

  const Place place_ = Places()[0];
  Random random_{1};
  std::deque<Array> arrays_;
};

// With one sequence, since bad indices could make several race for a slot.
TEST_F(CudaTest, StaysInBoundsWithBadCacheIndices) {
  for (int round = 0; round < 100; ++round) {
    const int queries = round % 4 < 2 ? 1 : 40;
    CacheArgs args{.q = Make({1, queries, 2, 16}).view(),
                   .k_cache = Make({4, 48, 1, 16}).view(),
                   .v_cache = Make({4, 48, 1, 16}).view(),
                   .k = Make({1, 5, 1, 16}).view(),
                   .v = Make({1, 5, 1, 16}).view(),
                   .scoring = {.causal = true},
                   .num_splits = round % 3,
                   .out = Make({1, queries, 2, 16}).view()};
    const int capacity = round % 2 == 0 ? 96 : 48;
    if (round % 2 == 0) {
      args.block_table = Wild({1, 2}, 4);
    } else {
      args.cache_batch_idx = Wild({1}, 4);
      args.cache_leftpad = Wild({1}, capacity);
    }
    args.cache_seqlens = Wild({1}, capacity);
    args.rotary = {Make({capacity, 4}).view(), Make({capacity, 4}).view()};
    ASSERT_EQ(ForwardWithCache(args, place_.device).message, "");
    ASSERT_EQ(cudaStreamSynchronize(Stream()), cudaSuccess);
  }
}

TEST_F(CudaTest, StaysInBoundsWithBadBoundaries) {
  for (int round = 0; round < 40; ++round) {
    const auto tokens = [&] { return Make({70, 2, 16}).view(); };
    // Overlapping sequences would race, so the values are sorted, and wrong at either end.
    const auto boundaries = [&] {
      const View view = Wild({4}, 70);
      std::array<int32_t, 4> values{};
      Copy(values.data(), view.data, sizeof values);
      std::ranges::sort(values);
      Copy(view.data, values.data(), sizeof values);
      return view;
    };
    ForwardArgs args{.inputs = {tokens(), tokens(), tokens()},
                     .ragged = Ragged{boundaries(), boundaries(), 9, 9},
                     .scoring = {.causal = round % 2 == 0},
                     .out = tokens(),
                     .lse = Make({2, 70}, DType::kF32).view(),
                     .probabilities = Make({3, 2, 9, 9}).view()};
    ASSERT_EQ(Forward(args, place_.device).message, "");
    ASSERT_EQ(Backward({args.inputs,
                        args.ragged,
                        args.scoring,
                        {},
                        args.out,
                        args.lse,
                        tokens(),
                        {tokens(), tokens(), tokens()}},
                       place_.device)
                  .message,
              "");
    // Keys are only read here, so their boundaries can be in any order.
    args.ragged->cu_seqlens_k = Wild({4}, 70);
    ASSERT_EQ(Forward(args, place_.device).message, "");
    args.inputs.k = args.inputs.v = Make({4, 16, 2, 16}).view();
    args.block_table = Wild({3, 2}, 4);
    ASSERT_EQ(Forward(args, place_.device).message, "");
    ASSERT_EQ(cudaStreamSynchronize(Stream()), cudaSuccess);
  }
}

// FlashAttention leaves the rest of a longer sequence unwritten.
TEST_F(CudaTest, ComputesEveryRowWhateverMaxSeqlenSays) {
  const View qkv = Make({300, 3, 1, 16}).view();
  const View dout = Make({300, 1, 16}).view();
  const Array cu = Integers(place_, {0, 290, 300});
  const auto gradients = [&](int longest) {
    const ForwardArgs args{.inputs = {.qkv = qkv},
                           .ragged = Ragged{cu.view(), cu.view(), longest, longest},
                           .out = Make({300, 1, 16}).view(),
                           .lse = Make({1, 300}, DType::kF32).view()};
    const Array& dqkv = Make({300, 3, 1, 16});
    EXPECT_TRUE(Forward(args, place_.device).ok());
    EXPECT_TRUE(
        Backward({args.inputs, args.ragged, {}, {}, args.out, args.lse, dout, {.qkv = dqkv.view()}},
                 place_.device)
            .ok());
    return dqkv.Read();
  };
  EXPECT_TRUE(gradients(40) == gradients(290));
}

TEST_F(CudaTest, ReplaysFromAGraphWithNewLengths) {
  Array lengths = Integers(place_, {10});
  const Array& out = Make({1, 1, 2, 16});
  const CacheArgs args{.q = Make({1, 1, 2, 16}).view(),
                       .k_cache = Make({1, 600, 1, 16}).view(),
                       .v_cache = Make({1, 600, 1, 16}).view(),
                       .cache_seqlens = lengths.view(),
                       .out = out.view()};
  void* scratch = Make({4096}).view().data;
  const Cuda cuda{Stream(), [&](size_t bytes) { return bytes <= 8192 ? scratch : nullptr; }};
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  Must(cudaStreamBeginCapture(Stream(), cudaStreamCaptureModeThreadLocal));
  EXPECT_EQ(ForwardWithCache(args, cuda).message, "");
  Must(cudaStreamEndCapture(Stream(), &graph));
  Must(cudaGraphInstantiate(&replay, graph, 0));

  lengths.Write({555});
  Must(cudaGraphLaunch(replay, Stream()));
  const Values replayed = out.Read();
  ASSERT_TRUE(ForwardWithCache(args, cuda).ok());
  EXPECT_EQ(replayed, out.Read());
  Must(cudaGraphExecDestroy(replay));
  Must(cudaGraphDestroy(graph));
}

TEST_F(CudaTest, NamesWhatItLacks) {
  const View wide = Make({1, 4, 1, 16}, DType::kF32).view();
  EXPECT_THAT(Forward({.inputs = {wide, wide, wide}, .out = wide}, place_.device).message,
              testing::StartsWith("q is float32"));
  const View half = Make({1, 4, 1, 16}).view();
  const CacheArgs args{.q = half, .k_cache = half, .v_cache = half, .num_splits = 2, .out = half};
  EXPECT_THAT(ForwardWithCache(args, Cuda()).message, testing::StartsWith("Cuda::scratch is miss"));
  EXPECT_EQ(ForwardWithCache(args, Cuda{.scratch = [](size_t) { return nullptr; }}).code,
            Status::Code::kOutOfMemory);
}

}  // namespace
}  // namespace weft::attn
