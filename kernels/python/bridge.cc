// The C functions that weft_attn/_library.py calls. Tensors arrive by name, so the two sides share
// only the layouts of the two structs below.
#include <weft/attention.h>

#include <cstdio>
#include <span>
#include <string_view>

namespace weft::attn {
namespace {

struct NamedView {
  char name[24];
  View view;
};
static_assert(sizeof(NamedView) == 120);

struct Call {
  int64_t max_seqlen_q, max_seqlen_k;  // Read with cu_seqlens_q.
  int64_t window_left, window_right;
  uint64_t seed;
  double softmax_scale, softcap, dropout_p;
  int64_t has_scale, causal, rotary_interleaved, num_splits;

  int64_t threads;  // 0 for CUDA.
  // PyTorch's own GOMP_parallel, or null. Its threads spin between operations, and would otherwise
  // compete with ours.
  void (*parallel)(void (*work)(void*), void* context, unsigned threads, unsigned flags);
  CUstream_st* stream;
  void* (*scratch)(size_t bytes);
};

class Views {
 public:
  explicit Views(std::span<const NamedView> views) : views_(views) {}

  View operator[](std::string_view name) const {
    for (const NamedView& named : views_) {
      if (name == named.name) return named.view;
    }
    return {};
  }

 private:
  std::span<const NamedView> views_;
};

Device DeviceOf(const Call& call) {
  if (call.threads == 0) return Cuda{.stream = call.stream, .scratch = call.scratch};
  Cpu cpu{.threads = static_cast<int>(call.threads)};
  if (call.parallel == nullptr) return cpu;
  cpu.run_on_threads = [&call](int threads, std::function<void()> work) {
    call.parallel([](void* context) { (*static_cast<std::function<void()>*>(context))(); }, &work,
                  threads, 0);
  };
  return cpu;
}

Scoring ScoringOf(const Call& call, const Views& views) {
  Scoring scoring{.causal = call.causal != 0,
                  .window_left = call.window_left,
                  .window_right = call.window_right,
                  .softcap = static_cast<float>(call.softcap),
                  .alibi_slopes = views["alibi_slopes"]};
  if (call.has_scale != 0) scoring.softmax_scale = static_cast<float>(call.softmax_scale);
  return scoring;
}

// What ForwardArgs and BackwardArgs have in common.
template <typename Args>
Args CommonArgs(const Call& call, const Views& views) {
  Args args{.inputs = {views["q"], views["k"], views["v"], views["kv"], views["qkv"]},
            .scoring = ScoringOf(call, views),
            .dropout = {static_cast<float>(call.dropout_p), call.seed},
            .out = views["out"],
            .lse = views["lse"]};
  if (views["cu_seqlens_q"].given()) {
    args.ragged = {views["cu_seqlens_q"], views["cu_seqlens_k"], call.max_seqlen_q,
                   call.max_seqlen_k};
  }
  return args;
}

Status Run(std::string_view operation, const Call& call, const Views& views) {
  if (operation == "forward") {
    auto args = CommonArgs<ForwardArgs>(call, views);
    args.block_table = views["block_table"];
    args.probabilities = views["probabilities"];
    return Forward(args, DeviceOf(call));
  }
  if (operation == "backward") {
    auto args = CommonArgs<BackwardArgs>(call, views);
    args.dout = views["dout"];
    args.gradients = {views["dq"], views["dk"], views["dv"], views["dkv"], views["dqkv"]};
    return Backward(args, DeviceOf(call));
  }
  return ForwardWithCache(
      {.q = views["q"],
       .k_cache = views["k_cache"],
       .v_cache = views["v_cache"],
       .k = views["k"],
       .v = views["v"],
       .cache_seqlens = views["cache_seqlens"],
       .cache_batch_idx = views["cache_batch_idx"],
       .cache_leftpad = views["cache_leftpad"],
       .block_table = views["block_table"],
       .rotary = {views["rotary_cos"], views["rotary_sin"], call.rotary_interleaved != 0},
       .scoring = ScoringOf(call, views),
       .num_splits = static_cast<int>(call.num_splits),
       .out = views["out"],
       .lse = views["lse"]},
      DeviceOf(call));
}

}  // namespace
}  // namespace weft::attn

// Returns a Status::Code.
extern "C" WEFT_EXPORT int weft_attn_run(const char* operation, const void* call, const void* views,
                                         size_t view_count, char* message, size_t message_size) {
  namespace attn = weft::attn;
  const attn::Status status =
      attn::Run(operation, *static_cast<const attn::Call*>(call),
                attn::Views({static_cast<const attn::NamedView*>(views), view_count}));
  std::snprintf(message, message_size, "%s", status.message.c_str());
  return static_cast<int>(status.code);
}

extern "C" WEFT_EXPORT bool weft_attn_built_with_cuda() { return weft::attn::BuiltWithCuda(); }
