// The CPU's places, and what only a host can refuse.
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "tests/kernels/library/place_test.h"

namespace weft::attn {

std::vector<Place> Places() {
  std::vector<Place> places;
  for (const std::string& name : InstructionSets()) places.push_back(CpuPlace(name, 2));
  return places;
}

namespace {

// Good arguments, for a test to spoil one at a time.
class RefusalTest : public testing::Test {
 protected:
  View Ones(const std::vector<int64_t>& shape) {
    Array& array = inputs_.emplace_back(place_, DType::kF16, shape);
    return array.Write(Values(array.size(), 1)).view();
  }
  View Unwritten(const std::vector<int64_t>& shape, DType dtype = DType::kF16) {
    return outputs_.emplace_back(place_, dtype, shape).view();
  }
  View Ints(const std::vector<int>& values) {
    return inputs_.emplace_back(Integers(place_, values)).view();
  }
  View Table(const std::vector<int>& values) { return {Ints(values).data, DType::kI32, {2, 2}}; }

  ForwardArgs Dense() {
    return {.inputs = {Ones({2, 5, 4, 8}), Ones({2, 7, 2, 8}), Ones({2, 7, 2, 8})},
            .out = Unwritten({2, 5, 4, 8})};
  }
  ForwardArgs Packed() {
    return {.inputs = {.qkv = Ones({9, 3, 2, 8})},
            .ragged = Ragged{Ints({0, 4, 9}), Ints({0, 4, 9}), 5, 5},
            .out = Unwritten({9, 2, 8})};
  }
  CacheArgs Cached() {
    return {.q = Ones({2, 1, 2, 8}),
            .k_cache = Unwritten({3, 16, 2, 8}),
            .v_cache = Unwritten({3, 16, 2, 8}),
            .k = Ones({2, 2, 2, 8}),
            .v = Ones({2, 2, 2, 8}),
            .cache_seqlens = Ints({3, 3}),
            .out = Unwritten({2, 1, 2, 8})};
  }

  template <typename Args>
  void ExpectRefused(Status (*call)(const Args&, const Device&), const Args& args,
                     const char* why) {
    const Status status = call(args, Cpu());
    EXPECT_EQ(status.code, Status::Code::kInvalidArgument) << why;
    EXPECT_THAT(status.message, testing::StartsWith(why));
    for (const Array& output : outputs_) {
      for (const double value : output.Read()) ASSERT_TRUE(std::isnan(value)) << why;
    }
    outputs_.clear();
  }

 private:
  Place place_ = CpuPlace("", 1);
  std::vector<Array> inputs_, outputs_;
};

#define EXPECT_REFUSED(call, good, change, why) \
  do {                                          \
    auto a = (good);                            \
    change;                                     \
    ExpectRefused(call, a, why);                \
  } while (false)

TEST_F(RefusalTest, NamesBadShapesTypesAndStrides) {
  EXPECT_REFUSED(Forward, Dense(), a.inputs.q = Ones({5, 4, 8}), "q has shape [5, 4, 8]; it must");
  EXPECT_REFUSED(Forward, Dense(), a.inputs.q = Ones({2, 5, 4, 257}), "q has a head size of 257");
  EXPECT_REFUSED(Forward, Dense(), a.inputs.q.dtype = DType::kI32, "q is int32");
  EXPECT_REFUSED(Forward, Dense(), a.inputs.q.data = nullptr, "q has no data");
  EXPECT_REFUSED(Forward, Dense(), a.inputs.k.dtype = DType::kBF16, "k is bfloat16; it must be f");
  EXPECT_REFUSED(Forward, Dense(), a.inputs.k.strides[3] = 2, "k has a stride of 2");
  EXPECT_REFUSED(Forward, Dense(), a.inputs.k.strides[1] = -16, "k has a negative stride");
  EXPECT_REFUSED(Forward, Dense(), a.inputs.k = a.inputs.v = Ones({2, 7, 3, 8}), "k has 3 heads");
  EXPECT_REFUSED(Forward, Dense(), a.inputs.v = Ones({2, 6, 2, 8}), "v has shape");
  EXPECT_REFUSED(Forward, Dense(), a.inputs.v = {}, "v is missing");
  EXPECT_REFUSED(Forward, Dense(), a.inputs.v = View(&a, DType::kF16, {2, 7}, {1}), "v has a num");
  EXPECT_REFUSED(Forward, Dense(), a.inputs.kv = Ones({2, 7, 2, 2, 8}), "kv cannot be given");
  EXPECT_REFUSED(Forward, Packed(), a.inputs.qkv = Ones({9, 2, 2, 8}), "qkv has shape");
  EXPECT_REFUSED(Forward, Dense(), a.out.strides[1] = 8, "out is written to");
  EXPECT_REFUSED(Forward, Dense(), a.probabilities = Unwritten({2, 4, 5, 7}), "lse is missing");
  EXPECT_REFUSED(Forward, Dense(), a.scoring.alibi_slopes = Ones({4}), "alibi_slopes is float16");
  EXPECT_REFUSED(Forward, Dense(), a.scoring.softmax_scale = NAN, "softmax_scale is");
  EXPECT_REFUSED(Forward, Dense(), a.dropout.p = 1, "dropout_p is 1");
  EXPECT_REFUSED(Forward, Dense(), a.block_table = Table({0, 1, 0, 1}), "block_table needs");

  const ForwardArgs forward = Dense();
  const BackwardArgs backward{.inputs = forward.inputs,
                              .out = forward.inputs.q,
                              .lse = Unwritten({2, 4, 5}, DType::kF32),
                              .dout = forward.inputs.q,
                              .gradients = {.q = forward.out, .kv = Unwritten({2, 7, 2, 4, 8})}};
  ExpectRefused(Backward, backward, "gradients.kv has shape");
}

TEST_F(RefusalTest, NamesBadBoundaries) {
  EXPECT_REFUSED(Forward, Packed(), a.ragged->cu_seqlens_q = Ints({1, 4, 9}),
                 "cu_seqlens_q starts");
  EXPECT_REFUSED(Forward, Packed(), a.ragged->cu_seqlens_k = Ints({0, 5, 4}), "cu_seqlens_k falls");
  EXPECT_REFUSED(Forward, Packed(), a.ragged->cu_seqlens_k = Ints({0, 5, 10}), "cu_seqlens_k ends");
  EXPECT_REFUSED(Forward, Packed(), a.ragged->cu_seqlens_k = Ints({0, 9}),
                 "cu_seqlens_k has shape");
  EXPECT_REFUSED(Forward, Packed(), a.ragged->max_seqlen_q = 4, "max_seqlen_q is 4");
}

TEST_F(RefusalTest, NamesBadLengthsAndPagesBeforeAppending) {
  const auto call = ForwardWithCache;
  EXPECT_REFUSED(call, Cached(), a.cache_seqlens = Ints({3, -1}), "cache_seqlens[1] is -1");
  EXPECT_REFUSED(call, Cached(), a.cache_seqlens = Ints({3, 15}), "cache_seqlens[1] is 15");
  EXPECT_REFUSED(call, Cached(), a.cache_seqlens = Ints({3, INT32_MAX}), "cache_seqlens[1] is 2");
  EXPECT_REFUSED(call, Cached(), a.cache_seqlens = {}, "cache_seqlens is missing");
  EXPECT_REFUSED(call, Cached(), a.cache_batch_idx = Ints({0, 3}), "cache_batch_idx[1] is 3");
  EXPECT_REFUSED(call, Cached(), a.cache_batch_idx = Ints({1, 1}), "cache_batch_idx sends two");
  EXPECT_REFUSED(call, Cached(), a.cache_leftpad = Ints({0, 6}), "cache_leftpad[1] is 6");
  EXPECT_REFUSED(call, Cached(), a.block_table = Table({0, -1, 3, -1}), "block_table[1][0] is 3");
  EXPECT_REFUSED(call, Cached(), a.block_table = Table({2, 0, 2, 1}), "block_table sends two");
  EXPECT_REFUSED(call, Cached(), a.rotary.cos = a.rotary.sin = Ones({15, 4}), "rotary_cos has 15");
  EXPECT_REFUSED(call, Cached(), a.rotary.cos = a.rotary.sin = Ones({16, 5}), "rotary_cos has 5");
  EXPECT_REFUSED(call, Cached(), a.rotary.cos = Ones({16, 4}), "rotary_sin is missing");
  EXPECT_REFUSED(call, Cached(), a.num_splits = 129, "num_splits is 129");
  EXPECT_REFUSED(call, Cached(), a.v = {}, "v is missing");
}

TEST_F(RefusalTest, SaysThatItHasNoCuda) {
  EXPECT_FALSE(BuiltWithCuda());
  EXPECT_THAT(Forward(Dense(), Cuda()).message, testing::HasSubstr("CPUs only"));
}

using ThreadsTest = RefusalTest;

TEST_F(ThreadsTest, BorrowsTheCallersThreads) {
  const ForwardArgs args = Dense();
  const auto elsewhere = [](int threads, const std::function<void()>& work) {
    std::vector<std::jthread> helpers(threads);
    for (std::jthread& helper : helpers) helper = std::jthread(work);
  };
  testing::MockFunction<void(int, const std::function<void()>&)> lend;
  EXPECT_CALL(lend, Call(3, testing::_)).WillOnce(elsewhere);
  ASSERT_TRUE(Forward(args, Cpu{.threads = 3, .run_on_threads = lend.AsStdFunction()}).ok());
  constexpr uint16_t kOne = 0x3C00;
  EXPECT_EQ(std::count(static_cast<uint16_t*>(args.out.data),
                       static_cast<uint16_t*>(args.out.data) + 320, kOne),
            320);
}

TEST_F(ThreadsTest, WorksAfterAFork) {
  const ForwardArgs args = Dense();
  ASSERT_TRUE(Forward(args, Cpu{.threads = 3}).ok());
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) std::exit(Forward(args, Cpu{.threads = 2}).ok() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace weft::attn
