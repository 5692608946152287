#include "kernels/attention/describe.h"

#include <algorithm>
#include <cmath>

#include "kernels/attention/argument.h"
#include "kernels/attention/dropout.h"
#include "kernels/attention/refusal.h"

namespace weft::attn {
namespace {

using Axes = std::vector<Argument::Axis>;
constexpr int64_t kAny = Argument::kAny;

struct Unpacked {
  Argument q, k, v;
};

// The axes of queries or keys. Ragged ones have no batch.
Axes HeadAxes(bool ragged, int64_t batch, int64_t tokens, int64_t heads, int64_t head_size) {
  Axes axes = {{"batch", batch}, {"tokens", tokens}, {"heads", heads}, {"head size", head_size}};
  if (ragged) axes.erase(axes.begin());
  return axes;
}

Axes QueryAxes(const Problem& p) {
  return HeadAxes(p.cu_queries != nullptr, p.batch, p.query_tokens, p.heads, p.head_size);
}

Axes KeyAxes(const Problem& p) {
  return HeadAxes(p.cu_queries != nullptr, p.batch, p.key_tokens, p.kv_heads, p.head_size);
}

Unpacked Unpack(const Qkv& given, const std::string& prefix, bool ragged) {
  const auto packed = [&](const char* name, const View& view, int parts) {
    Axes axes = HeadAxes(ragged, kAny, kAny, kAny, kAny);
    axes.insert(axes.end() - 2, {"parts", parts});
    return Argument(prefix + name, view).Expect(view.dtype, axes);
  };
  const bool apart = given.k.given() || given.v.given();
  if (given.qkv.given()) {
    if (given.q.given() || given.kv.given() || apart) Refuse(prefix, "qkv must be given alone");
    const Argument qkv = packed("qkv", given.qkv, 3);
    return {qkv.Part(0), qkv.Part(1), qkv.Part(2)};
  }
  const Argument q(prefix + "q", given.q);
  if (!given.kv.given()) return {q, {prefix + "k", given.k}, {prefix + "v", given.v}};
  if (apart) Refuse(prefix, "kv cannot be given with k or v");
  const Argument kv = packed("kv", given.kv, 2);
  return {q, kv.Part(0), kv.Part(1)};
}

void SetQueries(const Argument& q, bool ragged, Problem& p) {
  p.dtype = q.dtype();
  if (p.dtype != DType::kF32 && p.dtype != DType::kF16 && p.dtype != DType::kBF16) {
    Refuse(q.name(), " is ", NameOf(p.dtype), "; it must be float16, bfloat16 or float32");
  }
  p.q = q.Expect(p.dtype, HeadAxes(ragged, kAny, kAny, kAny, kAny)).AsRows();
  const int axis = ragged ? 0 : 1;
  if (!ragged) p.batch = q.extent(0);
  p.max_queries = p.query_tokens = q.extent(axis);
  p.heads = q.extent(axis + 1);
  p.head_size = q.extent(axis + 2);
  if (p.heads == 0) Refuse(q.name(), " has no heads");
  if (p.head_size == 0 || p.head_size > kMaxHeadSize) {
    Refuse(q.name(), " has a head size of ", p.head_size, "; it must be from 1 to ", kMaxHeadSize);
  }
  const int64_t rows = int64_t{std::max(p.query_tokens, 1)} * p.heads;
  if (rows > INT32_MAX / 2 / (ragged ? 1 : std::max(p.batch, 1))) {
    Refuse(q.name(), " has more than 2^30 rows; divide the batch");
  }
}

// `axes` are [batch or pages, tokens, heads, head size], or the last three.
void SetKeys(const Argument& k, const Argument& v, Axes axes, Problem& p) {
  p.k = k.Expect(p.dtype, axes).AsRows();
  const int rank = static_cast<int>(axes.size());
  for (int axis = 0; axis < rank; ++axis) axes[axis].extent = k.extent(axis);
  p.v = v.Expect(p.dtype, axes).AsRows();
  p.key_batches = rank == 4 ? k.extent(0) : 1;
  p.max_keys = p.key_tokens = k.extent(rank - 3);
  p.kv_heads = k.extent(rank - 2);
  if (p.kv_heads == 0 || p.heads % p.kv_heads != 0) {
    Refuse(k.name(), " has ", p.kv_heads, " heads, which does not divide the queries' ", p.heads);
  }
  p.group = p.heads / p.kv_heads;
}

void SetPagedKeys(const Argument& k, const Argument& v, const View& block_table, Problem& p) {
  SetKeys(k, v, {{"pages"}, {"page size"}, {"heads"}, {"head size", p.head_size}}, p);
  p.page_size = p.key_tokens;
  if (p.page_size == 0 || p.page_size % kPageMultiple != 0) {
    Refuse(k.name(), " has a page size of ", p.page_size, "; it must be a multiple of ",
           kPageMultiple);
  }
  if (p.key_batches == 0) Refuse(k.name(), " has no pages");
  const Argument table("block_table", block_table);
  p.pages = table.Expect(DType::kI32, {{"batch", p.batch}, {"pages"}}).integers();
  p.pages_stride = table.stride(0);
  if (table.extent(1) > kMaxTokens / p.page_size) {
    Refuse("block_table spans more than ", kMaxTokens, " tokens");
  }
  p.max_keys = p.key_tokens = table.extent(1) * p.page_size;
}

void SetInputs(const Qkv& inputs, const std::optional<Ragged>& ragged, const View& block_table,
               Problem& p) {
  const auto [q, k, v] = Unpack(inputs, "", ragged.has_value());
  SetQueries(q, ragged.has_value(), p);
  if (ragged) {
    const Argument queries("cu_seqlens_q", ragged->cu_seqlens_q);
    p.cu_queries = queries.Expect(DType::kI32, {{"batch + 1"}}).integers();
    if (queries.extent(0) < 2) Refuse("cu_seqlens_q holds no sequence");
    p.batch = queries.extent(0) - 1;
    if (p.batch > INT32_MAX / 2 / p.heads) Refuse("cu_seqlens_q has too many sequences");
    p.cu_keys = Argument("cu_seqlens_k", ragged->cu_seqlens_k)
                    .Expect(DType::kI32, {{"batch + 1", p.batch + 1}})
                    .integers();
  }
  if (!block_table.given()) {
    SetKeys(k, v, HeadAxes(ragged.has_value(), p.batch, kAny, kAny, p.head_size), p);
  } else if (ragged) {
    SetPagedKeys(k, v, block_table, p);
  } else {
    Refuse("block_table needs cu_seqlens_q and cu_seqlens_k");
  }
  if (!ragged) return;
  const auto length = [](const char* name, int64_t value) {
    if (value < 0 || value > kMaxTokens) {
      Refuse(name, " is ", value, "; it must be from 0 to ", kMaxTokens);
    }
    return static_cast<int>(value);
  };
  p.max_queries = length("max_seqlen_q", ragged->max_seqlen_q);
  p.max_keys = length("max_seqlen_k", ragged->max_seqlen_k);
}

void SetScoring(const Scoring& scoring, Problem& p) {
  p.scale = scoring.softmax_scale.value_or(1 / std::sqrt(static_cast<float>(p.head_size)));
  if (!std::isfinite(p.scale)) Refuse("softmax_scale is ", p.scale, "; it must be finite");
  if (!std::isfinite(scoring.softcap))
    Refuse("softcap is ", scoring.softcap, "; it must be finite");
  p.softcap = std::max(scoring.softcap, 0.f);
  const auto bound = [](int64_t keys) {
    return keys < 0 || keys > kNoWindow ? kNoWindow : static_cast<int>(keys);
  };
  p.window_left = bound(scoring.window_left);
  p.window_right = scoring.causal ? 0 : bound(scoring.window_right);
  if (!scoring.alibi_slopes.given()) return;
  const Argument slopes("alibi_slopes", scoring.alibi_slopes);
  p.slopes =
      scoring.alibi_slopes.rank == 1
          ? slopes.Expect(DType::kF32, {{"heads", p.heads}}).AsRows(-1, -1, 0)
          : slopes.Expect(DType::kF32, {{"batch", p.batch}, {"heads", p.heads}}).AsRows(0, -1, 1);
}

void SetDropout(const Dropout& dropout, Problem& p) {
  if (!(dropout.p >= 0 && dropout.p < 1)) {
    Refuse("dropout_p is ", dropout.p, "; it must be at least 0 and below 1");
  }
  p.drop_below = static_cast<uint32_t>(dropout.p * 0x1p32);
  p.keep_share = 1 - dropout.p;
  p.seed = SplitMix(dropout.seed, 0);
}

Rows Output(const Argument& output, const Axes& axes, const Problem& p) {
  return output.Expect(p.dtype, axes).ExpectWritable().AsRows();
}

Rows LogSumExp(const View& view, const Problem& p) {
  Axes axes = {{"batch", p.batch}, {"heads", p.heads}, {"tokens", p.query_tokens}};
  if (p.cu_queries != nullptr) axes.erase(axes.begin());
  return Argument("lse", view)
      .Expect(DType::kF32, axes)
      .ExpectWritable()
      .AsRows(view.rank - 3, view.rank - 1, view.rank - 2);
}

void SetRotary(const Rotary& rotary, Problem& p) {
  const Argument cos("rotary_cos", rotary.cos);
  Append& append = p.append;
  append.angle_dtype = cos.dtype() == DType::kF32 ? DType::kF32 : p.dtype;
  append.cos = cos.Expect(append.angle_dtype, {{"positions"}, {"pairs"}}).AsRows(-1, 0, -1);
  append.positions = cos.extent(0);
  append.pairs = cos.extent(1);
  append.sin =
      Argument("rotary_sin", rotary.sin)
          .Expect(append.angle_dtype, {{"positions", append.positions}, {"pairs", append.pairs}})
          .AsRows(-1, 0, -1);
  if (2 * append.pairs > p.head_size) {
    Refuse("rotary_cos has ", append.pairs, " pairs, too many for a head size of ", p.head_size);
  }
  if (append.positions < std::max(p.key_tokens, 1)) {
    Refuse("rotary_cos has ", append.positions, " positions, but the cache holds ", p.key_tokens);
  }
  append.interleaved = rotary.interleaved;
  append.queries_advance = p.window_left != kNoWindow || p.window_right != kNoWindow;
}

}  // namespace

Problem Describe(const ForwardArgs& args) {
  Problem p{};
  SetInputs(args.inputs, args.ragged, args.block_table, p);
  SetScoring(args.scoring, p);
  SetDropout(args.dropout, p);
  p.splits = 1;
  p.out = Output({"out", args.out}, QueryAxes(p), p);
  if (args.lse.given() || args.probabilities.given()) p.lse = LogSumExp(args.lse, p);
  if (args.probabilities.given()) {
    const Axes axes = {
        {"batch", p.batch}, {"heads", p.heads}, {"queries", p.max_queries}, {"keys", p.max_keys}};
    p.probabilities = Argument("probabilities", args.probabilities)
                          .Expect(p.dtype, axes)
                          .ExpectWritable()
                          .AsRows(0, 2, 1);
  }
  return p;
}

Problem Describe(const BackwardArgs& args) {
  Problem p{};
  SetInputs(args.inputs, args.ragged, {}, p);
  SetScoring(args.scoring, p);
  SetDropout(args.dropout, p);
  p.splits = 1;
  p.out = Argument("out", args.out).Expect(p.dtype, QueryAxes(p)).AsRows();
  p.lse = LogSumExp(args.lse, p);
  p.dout = Argument("dout", args.dout).Expect(p.dtype, QueryAxes(p)).AsRows();
  const auto [dq, dk, dv] = Unpack(args.gradients, "gradients.", args.ragged.has_value());
  p.dq = Output(dq, QueryAxes(p), p);
  p.dk = Output(dk, KeyAxes(p), p);
  p.dv = Output(dv, KeyAxes(p), p);
  return p;
}

Problem Describe(const CacheArgs& args) {
  Problem p{};
  SetQueries({"q", args.q}, false, p);
  const Argument k_cache("k_cache", args.k_cache);
  const Argument v_cache("v_cache", args.v_cache);
  if (args.block_table.given()) {
    if (args.cache_batch_idx.given()) Refuse("cache_batch_idx cannot be given with block_table");
    if (args.cache_leftpad.given()) Refuse("cache_leftpad cannot be given with block_table");
    SetPagedKeys(k_cache, v_cache, args.block_table, p);
  } else {
    SetKeys(k_cache, v_cache, {{"rows"}, {"capacity"}, {"heads"}, {"head size", p.head_size}}, p);
    if (p.key_batches < (args.cache_batch_idx.given() ? std::min(p.batch, 1) : p.batch)) {
      Refuse("k_cache has ", p.key_batches, " rows, too few for a batch of ", p.batch);
    }
  }
  const auto for_each_sequence = [&](const char* name, const View& view) -> const int32_t* {
    if (!view.given()) return nullptr;
    return Argument(name, view).Expect(DType::kI32, {{"batch", p.batch}}).integers();
  };
  p.cache_lengths = for_each_sequence("cache_seqlens", args.cache_seqlens);
  p.cache_rows = for_each_sequence("cache_batch_idx", args.cache_batch_idx);
  p.left_pads = for_each_sequence("cache_leftpad", args.cache_leftpad);
  SetScoring(args.scoring, p);
  SetDropout({}, p);

  const bool appends = args.k.given() || args.v.given();
  if (appends) {
    const Argument k("k", args.k);
    Axes axes = HeadAxes(false, p.batch, kAny, p.kv_heads, p.head_size);
    p.append.k = k.Expect(p.dtype, axes).AsRows();
    axes[1].extent = p.append.tokens = k.extent(1);
    p.append.v = Argument("v", args.v).Expect(p.dtype, axes).AsRows();
    if (!args.cache_seqlens.given()) Refuse("cache_seqlens is missing; it says where k and v go");
    if (p.append.tokens > p.key_tokens) {
      Refuse("k has ", p.append.tokens, " tokens, but the cache holds ", p.key_tokens);
    }
    k_cache.ExpectWritable();
    v_cache.ExpectWritable();
  }
  if (args.rotary.cos.given() || args.rotary.sin.given()) {
    if (!appends) Refuse("rotary_cos and rotary_sin need new keys and values, k and v");
    SetRotary(args.rotary, p);
  }
  if (args.num_splits < 0 || args.num_splits > kMaxSplits) {
    Refuse("num_splits is ", args.num_splits, "; it must be from 0 to ", kMaxSplits);
  }
  p.splits = args.num_splits;
  p.out = Output({"out", args.out}, QueryAxes(p), p);
  if (args.lse.given()) p.lse = LogSumExp(args.lse, p);
  return p;
}

}  // namespace weft::attn
