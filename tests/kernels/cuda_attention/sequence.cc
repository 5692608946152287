#include "tests/kernels/cuda_attention/sequence.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/cuda/buffer.h"
#include "tests/support/random.h"
#include "tests/support/steps.h"

namespace weft::cuda::attention {

Sequence::Sequence(const Problem& problem)
    : problem_(problem),
      oldest_(problem.window > 0
                  ? std::max(0, problem.length - problem.new_tokens + 1 - problem.window)
                  : 0),
      rotary_(MakeRotaryTable(RotaryStyle::kHalves, 16, problem.length)) {
  const auto [query_heads, kv_heads, head_size] = problem.shape;
  Random random(5);
  norm_ = {NormKind::kRms, 1e-2, random.Floats(head_size, 0.3, 0.8)};
  pages_ = random.Permutation(CeilDiv(problem.length, kPageTokens));
  qkv_ = random.Values(problem.length - oldest_, (query_heads + 2 * kv_heads) * head_size,
                       problem.dtype);
  value_norm_ = {NormKind::kRms, 1e-2, random.Floats(head_size, 0.2, 0.5)};
  if (problem.reshaped) {
    sinks_ = random.Floats(query_heads, 8, 12);
    rotary_.query_gains = random.Floats(problem.length, 0.5, 1);
  }
}

// Scores have a standard deviation of 6, so that references also move in the middle of a piece.
AttentionOptions Sequence::PlainOptions() const {
  return {.scale = 18 / std::sqrt(static_cast<float>(problem_.shape.head_size)),
          .window = problem_.window,
          .softcap = problem_.reshaped ? 15.0f : 0};
}

HostMatrix Sequence::Prefill(Context& context, PrefillKernel kernel) const {
  return Run(context, kernel, problem_.new_tokens, /*narrow_only=*/false);
}

HostMatrix Sequence::Decode(Context& context, int tokens_a_step) const {
  return Run(context, PrefillKernel::kMma, tokens_a_step, /*narrow_only=*/true);
}

HostMatrix Sequence::Run(Context& context, PrefillKernel kernel, int tokens_a_step,
                         bool narrow_only) const {
  const auto& [shape, dtype, length, new_tokens, window, int8, normed, reshaped] = problem_;
  const DeviceRotary rotary(context, rotary_);
  const DeviceNorm norm(context, norm_);
  const DeviceNorm value_norm(context, value_norm_);
  const DeviceBuffer sinks(context, DType::kF32, 1, shape.query_heads);
  AttentionOptions options = PlainOptions();
  if (normed) {
    options.query_norm = options.key_norm = &norm;
    options.value_norm = &value_norm;
  }
  if (reshaped) {
    Upload(context, sinks_, sinks.tensor());
    options.sinks = &sinks;
  }
  const DeviceKvCache cache(
      context, {1, static_cast<int>(pages_.size()), shape.kv_heads, shape.head_size, dtype, int8});
  context.Fill(cache.layer(0), 0xFF, cache.bytes());
  const DeviceBuffer in(context, dtype, qkv_.rows, qkv_.columns);
  const DeviceBuffer out(context, dtype, qkv_.rows, shape.query_heads * shape.head_size);
  Upload(context, qkv_.values, in.tensor());
  context.Fill(out.tensor().data, 0xFF, out.bytes());

  const BatchLimits limits{qkv_.rows, 1, length};
  const auto plan_for = [&](Attention& attention, int first, int end, bool narrow) {
    Batch batch;
    AddSequence(batch, std::vector<int32_t>(end - first), first, pages_);
    return UploadedPlan(context, attention.planner().Make(batch, narrow));
  };
  const auto run = [&](Attention& attention, const DevicePlan& plan, int first, int end) {
    attention.Run(plan, options, rotary, cache, in.tensor().Rows(first - oldest_, end - first),
                  out.tensor().Rows(first - oldest_, end - first));
    context.Synchronize();
  };

  Attention attention(context, shape, window, limits, kernel);
  const int first_new = length - new_tokens;
  if (first_new > oldest_) {
    // With no items, the earlier tokens are only appended.
    const UploadedPlan plan = plan_for(attention, oldest_, first_new, false);
    run(attention, {.places = plan.view().places, .pages = plan.view().pages}, oldest_, first_new);
  }
  for (int first = first_new; first < length; first += tokens_a_step) {
    const int end = std::min(first + tokens_a_step, length);
    run(attention, plan_for(attention, first, end, narrow_only).view(), first, end);
  }
  HostMatrix result(new_tokens, out.tensor().columns);
  Download(context, out.tensor().Rows(first_new - oldest_, new_tokens), result.values);
  return result;
}

HostMatrix Sequence::Reference() const {
  HostMatrix all(problem_.length, qkv_.columns);
  std::ranges::copy(qkv_.values, all[oldest_].begin());
  const NormWeights* norm = problem_.normed ? &norm_ : nullptr;
  return reference::Attention(
      problem_.shape, PlainOptions(), rotary_, problem_.dtype, std::move(all), problem_.length - 1,
      {problem_.int8, norm, norm, problem_.normed ? &value_norm_ : nullptr, sinks_});
}

}  // namespace weft::cuda::attention
