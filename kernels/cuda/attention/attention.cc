#include "kernels/cuda/attention/attention.h"

#include <algorithm>
#include <limits>
#include <numbers>
#include <utility>
#include <vector>

#include "kernels/check.h"
#include "kernels/cuda/attention/attend_wgmma.h"
#include "kernels/cuda/page_memory.h"

namespace weft::cuda::attention {
namespace {

constexpr std::string_view kScratchPurpose = "attention's partial sums";

}  // namespace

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
  query_gains_ = Memory::CopyOf(context, table.query_gains, "the rotary table");
  view_.table = table_.as<float>();
  view_.query_gains = query_gains_.as<float>();
}

DeviceKvCache::DeviceKvCache(Context& context, const KvCacheShape& shape) : shape_(shape) {
  const size_t part = shape.bytes_per_token() * kPageTokens;
  const size_t layer_part = part / std::max(shape.layers, 1);
  const auto* shared = static_cast<const DevicePages*>(shape.placement.memory);
  if (shared == nullptr) {
    memory_ = Memory::OnDevice(context, part * shape.pages, "the KV cache");
    start_ = memory_.as<char>();
    layer_bytes_ = layer_part * shape.pages;
    page_bytes_ = static_cast<uint32_t>(layer_part);
    return;
  }
  const size_t offset = shape.placement.offset;
  WEFT_CHECK(offset % Placement::kAlignment == 0 && offset + part <= shared->page_bytes());
  WEFT_CHECK(shape.pages <= shared->pages() && std::in_range<uint32_t>(shared->page_bytes()));
  if (shared->data() != nullptr) start_ = shared->data() + offset;
  layer_bytes_ = layer_part;
  page_bytes_ = static_cast<uint32_t>(shared->page_bytes());
}

char* DeviceKvCache::layer(int index) const {
  WEFT_CHECK(index >= 0 && index < shape_.layers);
  return start_ == nullptr ? nullptr : start_ + layer_bytes_ * index;
}

void Scratch::Reserve(Context& context, Memory& memory, size_t bytes) {
  if (memory.bytes() >= bytes) return;
  memory = {};  // Before the larger one is made.
  memory = Memory::OnDevice(context, bytes, kScratchPurpose);
}

void SetCache(const DeviceKvCache& cache, int layer, const Planner& planner, const DevicePlan& plan,
              Params& params) {
  params.cache = cache.layer(layer);
  params.page_bytes = cache.page_bytes();
  params.places = plan.places;
  params.pages = plan.pages + planner.IndexOfTable(cache.shape().placement.table);
  params.tables = planner.tables();
}

void NormalizeHeads(Context& context, const AttentionShape& shape, const DeviceNorm& query_norm,
                    const DeviceNorm* key_norm, Tensor qkv) {
  const auto view = [&](const DeviceNorm& norm, int heads) {
    const int columns = heads * shape.head_size;
    WEFT_CHECK(norm.width() == shape.head_size || norm.width() == columns);
    return HeadNormParams::Norm{norm.scale(), norm.epsilon(), norm.width(), columns / norm.width()};
  };
  HeadNormParams params{static_cast<uint16_t*>(qkv.data), qkv.stride,
                        view(query_norm, shape.query_heads)};
  if (key_norm != nullptr) params.key = view(*key_norm, shape.kv_heads);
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
                     const BatchLimits& limits, PrefillKernel prefill,
                     std::shared_ptr<Scratch> scratch, const std::vector<int>& tables)
    : context_(context),
      shape_(shape),
      window_(window),
      prefill_(prefill),
      planner_(context.device(), shape, window, limits, prefill, tables),
      scratch_(std::move(scratch)) {
  WEFT_CHECK(std::ranges::count(PrefillCandidates(context.device(), shape), prefill) > 0);
  // The mask counts packed rows in an int.
  WEFT_CHECK(int64_t{limits.context} * (shape.query_heads / shape.kv_heads) <
             std::numeric_limits<int>::max() / 2);
  const size_t partials = static_cast<size_t>(planner_.most_partials()) * shape.kv_heads;
  tickets_ = Memory::Zeroed(context, sizeof(uint32_t), kScratchPurpose);
  appenders_ = Memory::Zeroed(context, 2 * sizeof(uint32_t) * limits.tokens * shape.kv_heads,
                              kScratchPurpose);
  arrivals_ = Memory::Zeroed(context, partials * sizeof(uint32_t), kScratchPurpose);
  const auto reserve = [&](Memory& memory, size_t floats) {
    Scratch::Reserve(context, memory, floats * sizeof(float));
  };
  reserve(scratch_->partials, partials * PartialFloats(shape.head_size));
  if (limits.context <= PieceEnd(0)) return;
  for (const TileKind kind : {TileKind::kNarrow, TileKind::kWide}) {
    const Tiling tiling{kind, shape.head_size};
    const bool has_wgmma = !tiling.narrow() && prefill == PrefillKernel::kWgmma;
    if (tiling.total_in_registers() || has_wgmma) continue;
    const size_t blocks = planner_.Blocks(kind, limits.tokens);
    reserve(scratch_->totals, blocks * kThreads * tiling.total_floats_per_thread());
  }
}

void Attention::Run(const DevicePlan& plan, const AttentionOptions& options,
                    const DeviceRotary& rotary, const DeviceKvCache& cache, Tensor qkv,
                    Tensor out) {
  const auto [query_heads, kv_heads, head_size] = shape_;
  WEFT_CHECK(qkv.dtype == cache.shape().dtype && out.dtype == qkv.dtype && out.rows == qkv.rows);
  const int new_heads = options.appends ? kv_heads : 0;
  WEFT_CHECK(qkv.columns == (query_heads + 2 * new_heads) * head_size && qkv.stride % 8 == 0);
  WEFT_CHECK(out.columns == query_heads * head_size && out.stride % 8 == 0);
  WEFT_CHECK(2 * rotary.view().pairs <= head_size && options.scale > 0 &&
             options.window == window_);
  WEFT_CHECK(options.softcap >= 0);
  const bool caps = options.softcap > 0;

  Params params{.qkv = static_cast<const uint16_t*>(qkv.data),
                .qkv_stride = qkv.stride,
                .out = static_cast<uint16_t*>(out.data),
                .out_stride = out.stride,
                .sheet_bytes = static_cast<uint32_t>(SheetBytes(head_size, cache.shape().int8)),
                .int8 = cache.shape().int8,
                .appends = options.appends,
                .rotary = rotary.view(),
                .tokens = qkv.rows,
                .kv_heads = kv_heads,
                .group = query_heads / kv_heads,
                .head_size = head_size,
                .window = planner_.window(),
                .scale = (caps ? options.softcap : options.scale) * std::numbers::log2e_v<float>,
                .cap_slope = caps ? options.scale / options.softcap : 0,
                .items = plan.items,
                .tickets = tickets_.as<uint32_t>(),
                .appenders = appenders_.as<uint32_t>(),
                .arrivals = arrivals_.as<uint32_t>(),
                .partials = scratch_->partials.as<float>(),
                .totals = scratch_->totals.as<float>()};
  SetCache(cache, options.layer, planner_, plan, params);
  if (options.sinks != nullptr) {
    const Tensor sinks = options.sinks->tensor();
    WEFT_CHECK(sinks.dtype == DType::kF32 && sinks.columns == query_heads);
    params.sinks = static_cast<const float*>(sinks.data);
  }
  ApplyNorms(options, qkv, params);
  if (options.appends && !plan.items_append) {
    context_.Launch(AppendKernel(qkv.dtype, head_size),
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

// Norms of single heads go into `params`, and wider ones are launched here.
void Attention::ApplyNorms(const AttentionOptions& options, Tensor qkv, Params& params) {
  const auto* query = static_cast<const DeviceNorm*>(options.query_norm);
  const auto* key = static_cast<const DeviceNorm*>(options.key_norm);
  const auto* value = static_cast<const DeviceNorm*>(options.value_norm);
  WEFT_CHECK((key != nullptr) == (query != nullptr && options.appends));
  for (const DeviceNorm* norm : {query, key, value}) {
    WEFT_CHECK(norm == nullptr || norm->kind() == NormKind::kRms);
  }
  const auto spans_heads = [this](const DeviceNorm* norm) {
    return norm != nullptr && norm->width() != shape_.head_size;
  };
  const auto view = [](const DeviceNorm* norm) {
    return norm == nullptr ? HeadNorm{} : HeadNorm{norm->scale(), norm->epsilon()};
  };
  WEFT_CHECK(value == nullptr || (key != nullptr && !spans_heads(value)));
  params.value_norm = view(value);
  if (query != nullptr && (spans_heads(query) || spans_heads(key))) {
    NormalizeHeads(context_, shape_, *query, key, qkv);
  } else {
    params.query_norm = view(query);
    params.key_norm = view(key);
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
