#include "kernels/cuda/attention/attention.h"

#include <algorithm>
#include <limits>
#include <numbers>
#include <vector>

#include "kernels/check.h"
#include "kernels/cuda/attention/attend_wgmma.h"

namespace weft::cuda::attention {

std::optional<std::string> Refuse(const AttentionShape& shape) {
  if (std::ranges::count(kHeadSizes, shape.head_size) > 0) return std::nullopt;
  std::string sizes;
  for (const int size : kHeadSizes) sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
  return "the CUDA back end has no attention for a head size of " +
         std::to_string(shape.head_size) + ", only for " + sizes;
}

std::vector<PrefillKernel> PrefillCandidates(const DeviceInfo& device,
                                             const AttentionShape& shape) {
  if (device.capability != 90 || !HasWgmmaKernel(shape.head_size)) return {PrefillKernel::kMma};
  return {PrefillKernel::kMma, PrefillKernel::kWgmma};
}

std::string Describe(PrefillKernel kernel) {
  return std::string("prefill attention with ") +
         (kernel == PrefillKernel::kMma ? "mma.sync" : "wgmma");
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
    WEFT_CHECK(norm.width() == shape.head_size || norm.width() == columns);
    return HeadNormParams::Norm{norm.scale(), norm.epsilon(), norm.width(), columns / norm.width()};
  };
  const HeadNormParams params{static_cast<uint16_t*>(qkv.data), qkv.stride,
                              view(query_norm, shape.query_heads), view(key_norm, shape.kv_heads)};
  const int spans = params.query.spans + params.key.spans;
  context.Launch(HeadNormKernel(qkv.dtype),
                 {dim3(qkv.rows, CeilDiv(spans, kWarps)), dim3(kThreads)}, params);
}

UploadedPlan::UploadedPlan(Context& context, const Plan& plan) {
  constexpr std::string_view kPurpose = "a plan of attention";
  std::vector<WorkItem> items = plan.narrow;
  items.insert(items.end(), plan.wide.begin(), plan.wide.end());
  const auto narrow = static_cast<int32_t>(plan.narrow.size());
  const auto wide = static_cast<int32_t>(plan.wide.size());
  places_ = Memory::CopyOf(context, plan.places, kPurpose);
  pages_ = Memory::CopyOf(context, plan.pages, kPurpose);
  items_ = Memory::CopyOf(context, items, kPurpose);
  ranges_ = Memory::CopyOf(context, std::vector<ItemRange>{{0, narrow}, {narrow, wide}}, kPurpose);
  if (!context.ok()) return;
  view_ = {.places = places_.as<TokenPlace>(),
           .pages = pages_.as<int32_t>(),
           .items = items_.as<WorkItem>(),
           .narrow = narrow > 0 ? ranges_.as<ItemRange>() : nullptr,
           .wide = wide > 0 ? ranges_.as<ItemRange>() + 1 : nullptr,
           .wide_items = wide,
           .items_append = plan.items_append};
}

Attention::Attention(Context& context, const AttentionShape& shape, int window,
                     const BatchLimits& limits, PrefillKernel prefill)
    : context_(context),
      shape_(shape),
      window_(window),
      prefill_(prefill),
      planner_(context.device(), shape, window, limits, prefill) {
  WEFT_CHECK(std::ranges::count(PrefillCandidates(context.device(), shape), prefill) > 0);
  // The mask counts packed rows in an int.
  WEFT_CHECK(int64_t{limits.context} * (shape.query_heads / shape.kv_heads) <
             std::numeric_limits<int>::max() / 2);
  constexpr std::string_view kPurpose = "attention's partial sums";
  const size_t partials = static_cast<size_t>(planner_.most_partials()) * shape.kv_heads;
  tickets_ = Memory::Zeroed(context, sizeof(uint32_t), kPurpose);
  appenders_ =
      Memory::Zeroed(context, 2 * sizeof(uint32_t) * limits.tokens * shape.kv_heads, kPurpose);
  arrivals_ = Memory::Zeroed(context, partials * sizeof(uint32_t), kPurpose);
  partials_ = Memory::OnDevice(context, partials * PartialFloats(shape.head_size) * sizeof(float),
                               kPurpose);
  const Tiling wide{TileKind::kWide, shape.head_size};
  if (prefill == PrefillKernel::kMma && limits.context > PieceEnd(0)) {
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
  WEFT_CHECK(2 * rotary.view().pairs <= head_size && options.scale > 0 &&
             options.window == window_);
  WEFT_CHECK((options.query_norm == nullptr) == (options.key_norm == nullptr));

  Params params{.qkv = static_cast<const uint16_t*>(qkv.data),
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
                .window = planner_.window(),
                .scale = options.scale * std::numbers::log2e_v<float>,
                .places = plan.places,
                .pages = plan.pages,
                .items = plan.items,
                .tickets = tickets_.as<uint32_t>(),
                .appenders = appenders_.as<uint32_t>(),
                .arrivals = arrivals_.as<uint32_t>(),
                .partials = partials_.as<float>(),
                .totals = totals_.as<float>()};
  if (options.query_norm != nullptr) {
    const auto& query = static_cast<const DeviceNorm&>(*options.query_norm);
    const auto& key = static_cast<const DeviceNorm&>(*options.key_norm);
    WEFT_CHECK(query.kind() == NormKind::kRms && key.kind() == NormKind::kRms);
    if (query.width() == head_size && key.width() == head_size) {
      params.query_norm = {query.scale(), query.epsilon()};
      params.key_norm = {key.scale(), key.epsilon()};
    } else {
      NormalizeHeads(context_, shape_, query, key, qkv);
    }
  }
  if (!plan.items_append) {
    context_.Launch(AppendKernel(qkv.dtype),
                    {dim3(CeilDiv(qkv.rows * kv_heads, kWarps)), dim3(kThreads)}, params);
  }
  if (plan.wide != nullptr) {
    params.range = plan.wide;
    if (prefill_ == PrefillKernel::kWgmma) {
      const auto [kernel, threads, shared_bytes] = WgmmaAttendKernel(qkv.dtype, head_size);
      context_.Launch(kernel, {dim3(plan.wide_items * kv_heads), dim3(threads), shared_bytes},
                      params);
    } else {
      Attend(TileKind::kWide, qkv.dtype, params);
    }
  }
  if (plan.narrow != nullptr) {
    params.range = plan.narrow;
    Attend(TileKind::kNarrow, qkv.dtype, params);
  }
}

void Attention::Attend(TileKind kind, DType dtype, const Params& params) {
  const Tiling tiling{kind, shape_.head_size};
  context_.Launch(AttendKernel(dtype, tiling),
                  {dim3(planner_.Blocks(kind, params.tokens)), dim3(kThreads),
                   static_cast<size_t>(tiling.shared_bytes())},
                  params);
}

}  // namespace weft::cuda::attention
