#include "kernels/cuda/attention/attention.h"

#include <algorithm>
#include <limits>
#include <numbers>
#include <vector>

#include "kernels/check.h"

namespace weft::cuda::attention {

std::optional<std::string> Refuse(const AttentionShape& shape) {
  if (std::ranges::count(kHeadSizes, shape.head_size) > 0) return std::nullopt;
  std::string sizes;
  for (const int size : kHeadSizes) sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
  return "the CUDA back end has no attention for a head size of " +
         std::to_string(shape.head_size) + ", only for " + sizes;
}

DeviceRotary::DeviceRotary(Context& context, const RotaryTable& table)
    : view_{.pairs = table.pairs, .halves = table.style == RotaryStyle::kHalves} {
  WEFT_CHECK(table.cos.size() == table.sin.size());
  std::vector<float> angles;
  angles.reserve(2 * table.cos.size());
  for (size_t first = 0; first < table.cos.size(); first += table.pairs) {
    for (int pair = 0; pair < 4 * view_.quads(); ++pair) {
      angles.push_back(pair < table.pairs ? table.cos[first + pair] : 1);
      angles.push_back(pair < table.pairs ? table.sin[first + pair] : 0);
    }
  }
  table_ = Memory::CopyOf(context, angles, "the rotary table");
  view_.table = table_.as<float>();
}

DeviceKvCache::DeviceKvCache(Context& context, const KvCacheShape& shape)
    : shape_(shape),
      memory_(Memory::OnDevice(context, shape.bytes_per_token() * shape.pages * kPageTokens,
                               "the KV cache")) {}

char* DeviceKvCache::layer(int index) const {
  WEFT_CHECK(index >= 0 && index < shape_.layers);
  return memory_.as<char>() + memory_.bytes() / shape_.layers * index;
}

void NormalizeHeads(Context& context, const AttentionShape& shape, const DeviceNorm& query_norm,
                    const DeviceNorm& key_norm, Tensor qkv) {
  const auto view = [&](const DeviceNorm& norm, int heads) {
    const int columns = heads * shape.head_size;
    WEFT_CHECK(norm.kind() == NormKind::kRms);
    WEFT_CHECK(norm.width() == shape.head_size || norm.width() == columns);
    return HeadNormParams::Norm{norm.scale(), norm.epsilon(), norm.width(), columns / norm.width()};
  };
  const HeadNormParams params{static_cast<uint16_t*>(qkv.data), qkv.stride,
                              view(query_norm, shape.query_heads), view(key_norm, shape.kv_heads)};
  const int spans = params.query.spans + params.key.spans;
  context.Launch(HeadNormKernel(qkv.dtype),
                 {dim3(qkv.rows, CeilDiv(spans, kWarps)), dim3(kThreads)}, params);
}

Attention::Attention(Context& context, const AttentionShape& shape, const BatchLimits& limits)
    : context_(context),
      shape_(shape),
      longest_context_(limits.context),
      planner_(context.device(), shape, limits) {
  // The mask counts packed rows in an int.
  WEFT_CHECK(int64_t{limits.context} * (shape.query_heads / shape.kv_heads) <
             std::numeric_limits<int>::max() / 2);
  constexpr std::string_view kPurpose = "attention's partial sums";
  const size_t partials = static_cast<size_t>(planner_.most_partials()) * shape.kv_heads;
  tickets_ = Memory::OnDevice(context, 2 * sizeof(uint32_t), kPurpose);
  arrivals_ = Memory::Zeroed(context, partials * sizeof(uint32_t), kPurpose);
  partials_ = Memory::OnDevice(context, partials * PartialFloats(shape.head_size) * sizeof(float),
                               kPurpose);
  const Tiling wide{TileKind::kWide, shape.head_size};
  if (!wide.total_in_registers() && limits.context > PieceEnd(0)) {
    totals_ = Memory::OnDevice(context,
                               sizeof(float) * wide.total_floats_per_thread() * kThreads *
                                   planner_.Blocks(wide.kind, limits.tokens),
                               kPurpose);
  }
}

void Attention::Run(const DevicePlan& plan, const AttentionOptions& options,
                    const DeviceRotary& rotary, const DeviceKvCache& cache, Tensor qkv,
                    Tensor out) {
  const auto [query_heads, kv_heads, head_size] = shape_;
  WEFT_CHECK(qkv.dtype == cache.shape().dtype && out.dtype == qkv.dtype && out.rows == qkv.rows);
  WEFT_CHECK(qkv.columns == (query_heads + 2 * kv_heads) * head_size && qkv.stride % 8 == 0);
  WEFT_CHECK(out.columns == query_heads * head_size && out.stride % 8 == 0);
  WEFT_CHECK(2 * rotary.view().pairs <= head_size && options.scale > 0 && options.window >= 0);
  WEFT_CHECK((options.query_norm == nullptr) == (options.key_norm == nullptr));
  if (options.query_norm != nullptr) {
    NormalizeHeads(context_, shape_, static_cast<const DeviceNorm&>(*options.query_norm),
                   static_cast<const DeviceNorm&>(*options.key_norm), qkv);
  }

  // Wide enough never to hide a key, even from the rows that fill up a tile.
  const int no_window = longest_context_ + Tiling{TileKind::kWide, head_size}.rows();
  const Params params{
      .qkv = static_cast<const uint16_t*>(qkv.data),
      .qkv_stride = qkv.stride,
      .out = static_cast<uint16_t*>(out.data),
      .out_stride = out.stride,
      .cache = cache.layer(options.layer),
      .sheet_bytes = static_cast<uint32_t>(SheetBytes(head_size, cache.shape().int8)),
      .int8 = cache.shape().int8,
      .rotary = rotary.view(),
      .tokens = qkv.rows,
      .kv_heads = kv_heads,
      .group = query_heads / kv_heads,
      .head_size = head_size,
      .window = options.window > 0 ? std::min(options.window, no_window) : no_window,
      .scale = options.scale * std::numbers::log2e_v<float>,
      .places = plan.places,
      .pages = plan.pages,
      .items = plan.items,
      .tickets = tickets_.as<uint32_t>(),
      .arrivals = arrivals_.as<uint32_t>(),
      .partials = partials_.as<float>(),
      .totals = totals_.as<float>()};
  const int threads = qkv.rows * kv_heads * AppendThreadsPerHead(head_size);
  context_.Launch(AppendKernel(qkv.dtype), {dim3(CeilDiv(threads, kThreads)), dim3(kThreads)},
                  params);
  Attend(TileKind::kWide, qkv.dtype, plan.wide, params);
  Attend(TileKind::kNarrow, qkv.dtype, plan.narrow, params);
}

void Attention::Attend(TileKind kind, DType dtype, const ItemRange* range, Params params) {
  if (range == nullptr) return;
  params.range = range;
  const Tiling tiling{kind, shape_.head_size};
  context_.Launch(AttendKernel(dtype, tiling),
                  {dim3(planner_.Blocks(kind, params.tokens)), dim3(kThreads),
                   static_cast<size_t>(tiling.shared_bytes())},
                  params);
}

}  // namespace weft::cuda::attention
