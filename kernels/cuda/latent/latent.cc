#include "kernels/cuda/latent/latent.h"

#include <algorithm>
#include <limits>
#include <numbers>
#include <utility>

#include "kernels/check.h"

namespace weft::cuda::latent {
namespace {

HeadsView HeadsOf(Tensor tensor, int heads, int head_size) {
  WEFT_CHECK(tensor.columns == heads * head_size && tensor.stride % 8 == 0);
  return {static_cast<uint16_t*>(tensor.data), tensor.stride, head_size};
}

}  // namespace

LatentAttention::LatentAttention(Context& context, int heads, const BatchLimits& limits,
                                 std::shared_ptr<attention::Scratch> scratch,
                                 const std::vector<int>& tables, int most_rows)
    : context_(context),
      heads_(heads),
      most_rows_(std::max<int>(limits.tokens,
                               std::min<int64_t>(int64_t{limits.tokens} * heads, most_rows))),
      planner_(context.device(), {heads, 1, kRowChannels}, /*window=*/0, limits,
               attention::PrefillKernel::kMma, tables),
      scratch_(std::move(scratch)) {
  // The mask counts packed rows in an int.
  WEFT_CHECK(int64_t{limits.context} * heads < std::numeric_limits<int>::max() / 2);
  constexpr std::string_view kPurpose = "latent attention";
  const size_t partials = planner_.most_partials();
  rows_ = Memory::OnDevice(context, static_cast<size_t>(most_rows_) * kRowBytes, kPurpose);
  tickets_ = Memory::Zeroed(context, sizeof(uint32_t), kPurpose);
  arrivals_ = Memory::Zeroed(context, partials * sizeof(uint32_t), kPurpose);
  attention::Scratch::Reserve(context, scratch_->partials,
                              partials * attention::PartialFloats(kLatent) * sizeof(float));
}

int LatentAttention::HeadsAtOnce(int tokens) const {
  WEFT_CHECK(tokens > 0 && tokens <= most_rows_);
  int heads = std::min(heads_, most_rows_ / tokens);
  while (heads_ % heads != 0) --heads;
  return heads;
}

attention::Planner& LatentAttention::PlannerFor(int tokens) {
  planner_.SetGroup(HeadsAtOnce(tokens));
  return planner_;
}

void LatentAttention::Run(const attention::DevicePlan& plan, const DeviceLatent& layer,
                          const attention::DeviceRotary& rotary,
                          const attention::DeviceKvCache& cache, int cache_layer,
                          const LatentOperands& operands) {
  if (!context_.ok()) return;
  const LatentShape& shape = layer.shape();
  const DType dtype = cache.shape().dtype;
  const Tensor& latents = operands.latents;
  const int tokens = latents.rows;
  WEFT_CHECK(shape.heads == heads_ && 2 * rotary.view().pairs <= kRotated);
  WEFT_CHECK(cache.shape().head_size == kLatent && cache.shape().rotated == kRotated);
  WEFT_CHECK(latents.dtype == DType::kF32 && latents.columns == kRowChannels);
  WEFT_CHECK(operands.queries.dtype == dtype && operands.queries.rows == tokens);
  WEFT_CHECK(operands.out.dtype == dtype && operands.out.rows == tokens);
  const HeadsView queries = HeadsOf(operands.queries, heads_, shape.key_size + kRotated);
  const HeadsView out = HeadsOf(operands.out, heads_, shape.value_size);

  const int group = HeadsAtOnce(tokens);
  const HeadsView rows{rows_.as<uint16_t>(), int64_t{group} * kRowChannels, kRowChannels};
  attention::Params params{.qkv = rows.data,
                           .qkv_stride = rows.token_stride,
                           .out = rows.data,
                           .out_stride = rows.token_stride,
                           .key_norm = {layer.norm().scale(), layer.norm().epsilon()},
                           .rotary = rotary.view(),
                           .tokens = tokens,
                           .kv_heads = 1,
                           .group = group,
                           .head_size = kRowChannels,
                           .window = planner_.window(),
                           .scale = layer.scale() * std::numbers::log2e_v<float>,
                           .items = plan.items,
                           .range = plan.narrow,
                           .tickets = tickets_.as<uint32_t>(),
                           .arrivals = arrivals_.as<uint32_t>(),
                           .partials = scratch_->partials.as<float>()};
  attention::SetCache(cache, cache_layer, planner_, plan, params);
  const int blocks = planner_.Blocks(attention::TileKind::kNarrow, tokens);

  for (int head = 0; head < heads_; head += group) {
    const int appenders = head == 0 ? 1 : 0;
    context_.Launch(
        PrepareKernel(dtype),
        {dim3(tokens, CeilDiv(group, kPrepareHeads) + appenders), dim3(kPrepareThreads)},
        {params, queries.From(head, shape.key_size), rows.From(0, kLatent),
         static_cast<const float*>(latents.data), latents.stride});
    Expand(dtype, group,
           {layer.keys().From(head), queries.From(head), rows, tokens, params.rotary.query_gains,
            plan.places});
    context_.Launch(AttendKernel(dtype), {dim3(blocks), dim3(kAttendThreads), kAttendSharedBytes},
                    params);
    Expand(dtype, group, {layer.values().From(head), rows, out.From(head), tokens});
  }
}

void LatentAttention::Expand(DType dtype, int heads, const ExpandParams& params) {
  const dim3 grid(CeilDiv(params.matrices.outputs, kExpandOutputs),
                  CeilDiv(params.tokens, kExpandTokens), heads);
  const size_t rows = std::min(RoundUp(params.tokens, 16), kExpandTokens);
  context_.Launch(ExpandKernel(dtype),
                  {grid, dim3(kExpandThreads), rows * ExpandRowBytes(params.matrices.inputs)},
                  params);
}

}  // namespace weft::cuda::latent
