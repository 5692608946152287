// Exact attention in linear memory, forward and backward, on the CPU and on CUDA.
//
// B is the batch, Sq and Sk the numbers of queries and keys, H and Hk the numbers of query and
// key/value heads, and D the head size. Hk divides H, and D is at most 256. Query i stands at
// position i + Sk - Sq among the keys of its sequence.
//
// A call keeps no pointer, and any number of threads may make calls at once.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#define WEFT_EXPORT __attribute__((visibility("default")))

struct CUstream_st;

namespace weft::attn {

// Queries, keys, values, outputs and gradients share one type. kF32 is for the CPU only.
enum class DType : int32_t { kF32, kF16, kBF16, kI32 };

// Memory on the device that a call runs on. The last axis has a stride of 1, and no output may
// overlap another argument. A view of rank 0 is an argument that was left out.
struct WEFT_EXPORT View {
  static constexpr int kMaxRank = 5;

  View() = default;
  // Row-major, unless there are strides. Only outputs and caches are written to.
  View(const void* data, DType dtype, std::initializer_list<int64_t> shape,
       std::initializer_list<int64_t> strides = {});

  bool given() const { return rank != 0; }

  void* data = nullptr;
  DType dtype = DType::kF32;
  int32_t rank = 0;
  std::array<int64_t, kMaxRank> shape = {};
  std::array<int64_t, kMaxRank> strides = {};  // In elements.
};

// Give q, k and v; or q and kv; or qkv. With Ragged, each has one axis of tokens for its first two.
struct Qkv {
  View q = {};    // [B, Sq, H, D]
  View k = {};    // [B, Sk, Hk, D]
  View v = {};    // [B, Sk, Hk, D]
  View kv = {};   // [B, Sk, 2, Hk, D]
  View qkv = {};  // [B, S, 3, H, D]
};

// Sequences of different lengths, end to end. Sequence b owns tokens [cu[b], cu[b + 1]). Tokens
// after the last sequence get outputs and gradients of zero.
struct Ragged {
  View cu_seqlens_q = {};  // i32 [B + 1]
  View cu_seqlens_k = {};
  int64_t max_seqlen_q = 0;
  int64_t max_seqlen_k = 0;
};

// A score is scaled, capped, biased and masked, in that order. A query that sees no key gets an
// output of 0 and a log-sum-exp of +infinity.
struct Scoring {
  std::optional<float> softmax_scale = {};  // 1 / sqrt(D) if unset.
  bool causal = false;
  // How many keys before and after its position a query sees. Negative is all of them.
  int64_t window_left = -1;
  int64_t window_right = -1;
  float softcap = 0;       // If positive, s becomes softcap * tanh(s / softcap).
  View alibi_slopes = {};  // f32 [H] or [B, H]. Adds -slope * |position - key|.
};

// Whether a weight is dropped depends only on the seed, sequence, head, query and key.
struct Dropout {
  float p = 0;
  uint64_t seed = 0;
};

struct ForwardArgs {
  Qkv inputs = {};
  std::optional<Ragged> ragged = {};
  // Only with `ragged`: i32 [B, pages of a sequence]. k and v are then [pages, page size, Hk, D].
  View block_table = {};
  Scoring scoring = {};
  Dropout dropout = {};

  View out = {};  // As the queries.
  View lse = {};  // Optional: f32 [B, H, Sq], or [H, tokens] with `ragged`.
  // Optional, with `lse`: [B, H, max Sq, max Sk]. The softmax, negated where dropout struck.
  View probabilities = {};
};

// All but the last two are as they were in the forward call.
struct BackwardArgs {
  Qkv inputs = {};
  std::optional<Ragged> ragged = {};
  Scoring scoring = {};
  Dropout dropout = {};
  View out = {};
  View lse = {};

  View dout = {};
  Qkv gradients = {};  // Overwritten. They need not be packed as the inputs are.
};

// Turns the first 2 * pairs channels of queries and new keys. New key t is at position
// cache_seqlens + t. So is query t if attention is causal or has a window; otherwise every query is
// at cache_seqlens.
struct Rotary {
  View cos = {};  // [at least the cache's capacity, pairs], of the queries' type or f32.
  View sin = {};
  bool interleaved = true;  // Pairs are channels (2i, 2i + 1); otherwise (i, i + pairs).
};

struct CacheArgs {
  View q = {};        // [B, Sq, H, D]
  View k_cache = {};  // [rows, capacity, Hk, D], or [pages, page size, Hk, D] with `block_table`.
  View v_cache = {};
  View k = {};  // Optional: [B, new tokens, Hk, D]. Stored from slot cache_seqlens on, then seen.
  View v = {};
  View cache_seqlens = {};    // i32 [B]: slots in use before this call. All of them if left out.
  View cache_batch_idx = {};  // Optional: i32 [B], each sequence's row of an unpaged cache.
  View cache_leftpad = {};    // Optional: i32 [B], each sequence's first slot in an unpaged cache.
  View block_table = {};      // Optional: i32 [B, pages of a sequence]. 16 divides the page size.
  Rotary rotary = {};
  Scoring scoring = {};
  int num_splits = 0;  // Parts of the keys to work on at once, up to 128. 0 chooses.

  View out = {};
  View lse = {};  // Optional: f32 [B, H, Sq].
};

// The call returns when the work is done. Its results do not depend on the number of threads.
struct Cpu {
  int threads = 0;  // 0 is one for each processor allowed.
  // Lends the caller's threads in place of the library's. It must call work() at least once, on up
  // to `threads` threads at a time, and return when those calls have.
  std::function<void(int threads, const std::function<void()>& work)> run_on_threads = {};
  std::string instruction_set = {};  // One of InstructionSets(). The fastest if empty.
};

// The call queues work for the current device, and never waits for it.
struct Cuda {
  CUstream_st* stream = nullptr;
  // Gives device memory, aligned to 16 bytes, that is this call's until its work is done; or null.
  // Backward() asks once, ForwardWithCache() at most once, and Forward() never.
  std::function<void*(size_t bytes)> scratch = {};
};

using Device = std::variant<Cpu, Cuda>;

struct [[nodiscard]] Status {
  enum class Code : int32_t {
    kOk,
    kInvalidArgument,  // Nothing was written, and the message names the argument.
    kOutOfMemory,
    kDeviceError,
  };

  bool ok() const { return code == Code::kOk; }

  Code code = Code::kOk;
  std::string message = {};
};

WEFT_EXPORT Status Forward(const ForwardArgs& args, const Device& device = {});
WEFT_EXPORT Status Backward(const BackwardArgs& args, const Device& device = {});
WEFT_EXPORT Status ForwardWithCache(const CacheArgs& args, const Device& device = {});

// Those that this build and this processor can run, fastest first.
WEFT_EXPORT std::vector<std::string> InstructionSets();
WEFT_EXPORT bool BuiltWithCuda();

}  // namespace weft::attn
