#include "kernels/cuda/self_check.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/buffer.h"
#include "kernels/cuda/latent/layer.h"
#include "kernels/cuda/operands.h"
#include "kernels/cuda/pipeline.h"

namespace weft::cuda {
namespace {

using reference::HostMatrix;

// Positions [first, end) of one sequence, whose pages are in order.
Batch BatchOf(int first, int end) {
  Batch batch;
  for (int position = first; position < end; ++position) {
    batch.tokens.push_back(position);
    batch.positions.push_back(position);
  }
  batch.cu_seqlens.push_back(end - first);
  batch.pages.resize(CeilDiv(end, kPageTokens));
  std::iota(batch.pages.begin(), batch.pages.end(), 0);
  batch.cu_pages.push_back(static_cast<int32_t>(batch.pages.size()));
  return batch;
}

std::vector<SampleResult> RunOnce(Context& context, const Batch& batch,
                                  const std::vector<AttentionShape>& shapes, int vocabulary,
                                  ForwardPass pass, const ScratchSize& scratch = {}) {
  const int tokens = static_cast<int>(batch.tokens.size());
  const BatchLimits limits{tokens, std::max<int>(1, batch.samples.size()),
                           batch.positions.back() + 1};
  const Choices defaults(context);
  const auto pipeline =
      MakePipeline(context, {limits, shapes, vocabulary}, scratch, defaults, std::move(pass));
  pipeline->Submit(batch);
  const auto results = pipeline->Wait();
  return results ? std::vector(results->begin(), results->end()) : std::vector<SampleResult>();
}

}  // namespace

bool SelfCheck::IsNew(const std::string& variant) {
  return context_.ok() && checked_.insert(variant).second;
}

void SelfCheck::Compare(const std::string& kernel, std::span<const float> result,
                        std::span<const float> expected, float tolerance) {
  for (size_t i = 0; i < expected.size() && context_.ok(); ++i) {
    if (std::abs(result[i] - expected[i]) <= tolerance) continue;
    context_.Fail("cuda:" + std::to_string(context_.device().ordinal) +
                  " failed its self-check: the kernel for " + kernel + " gave " +
                  std::to_string(result[i]) + " where the reference gives " +
                  std::to_string(expected[i]));
  }
}

// Operands and results are rounded a few times, so allow four steps of the largest
// value.
void SelfCheck::Compare(const std::string& kernel, Tensor result, const HostMatrix& expected,
                        bool int8) {
  std::vector<float> values(expected.values.size());
  Download(context_, result, values);
  const auto [lowest, highest] = std::ranges::minmax(expected.values);
  const float step = dtype_ == DType::kF16 && !int8 ? 0x1p-10f : 0x1p-7f;
  Compare(kernel, values, expected.values, 4 * step * std::max(-lowest, highest));
}

void SelfCheck::CheckEmbedding(const PackedLinear& like, const std::string& kernel) {
  const LinearWeights weights = Operands().LayerLike(like, Operands::InputsFor(like, 128));
  const PackedLinear table(context_, weights, dtype_);
  const Batch batch = BatchOf(31, 33);
  const auto out = Output(context_, DType::kF32, 2, table.inputs());
  RunOnce(context_, batch, {}, 1, [&](Step& step) { step.Embed(table, 1, out->tensor()); });
  Compare(kernel, out->tensor(), reference::Embed(weights.matrix, batch.tokens));
}

void SelfCheck::Norm(const DeviceNorm& layer) {
  const int width = layer.width();
  const bool biased = layer.kind() == NormKind::kLayer;
  const char* name = biased                           ? "layer norm"
                     : layer.kind() == NormKind::kRms ? "RMS norm"
                                                      : "scaling";
  const std::string kernel = name + (" over " + std::to_string(width));
  if (!IsNew(kernel)) return;
  Operands operands;
  const NormWeights weights{layer.kind(), 1e-5f, operands.Floats(width),
                            operands.Floats(biased ? width : 0)};
  const DeviceNorm norm(context_, weights);
  const HostMatrix in = operands.Values(2, width);
  const auto device_in = ToDevice(context_, DType::kF32, in);
  const auto out = Output(context_, dtype_, in.rows, width);
  norm.Run(context_, device_in->tensor(), out->tensor());
  HostMatrix expected = reference::Norm(weights, in);
  Compare(kernel, out->tensor(), expected);

  const auto residual = ToDevice(context_, DType::kF32, in);
  norm.Run(context_, device_in->tensor(), residual->tensor(), Combine::kAdd);
  std::ranges::transform(expected.values, in.values, expected.values.begin(), std::plus());
  Compare(kernel + " into the residual", residual->tensor(), expected);
}

void SelfCheck::HeadNorms(int width) {
  const std::string kernel = "norms over all heads, of " + std::to_string(width);
  if (!IsNew(kernel)) return;
  Operands operands;
  const NormWeights weights{NormKind::kRms, 1e-5f, operands.Floats(width)};
  const DeviceNorm norm(context_, weights);
  // One token, with a head in each row.
  const AttentionShape shape{4, 1, width};
  const HostMatrix heads = operands.Values(shape.query_heads + shape.kv_heads, width);
  const auto qkv = ToDevice(context_, dtype_, heads);
  attention::NormalizeHeads(context_, shape, norm, &norm, qkv->tensor().Rows(0, 1));
  Compare(kernel, qkv->tensor(), reference::Norm(weights, heads));
}

// A prompt that ends just inside the second piece, then one more token. The first folds pieces in a
// wide tile, and the second merges them from two narrow ones. Each kind of tile then reads those
// keys again, with a softcap and sinks.
void SelfCheck::Attention(const AttentionShape& shape, const attention::RotaryView& rotary,
                          bool int8, bool norms_heads) {
  const std::string kernel = std::string(NameOf(dtype_)) + " attention with a head size of " +
                             std::to_string(shape.head_size) + (int8 ? " over an int8 cache" : "") +
                             (norms_heads ? " and normed heads" : "") +
                             (rotary.query_gains != nullptr ? " and query gains" : "");
  if (2 * rotary.pairs > shape.head_size ||
      !IsNew(kernel + (rotary.halves ? " halves " : " ") + std::to_string(rotary.pairs))) {
    return;
  }
  constexpr int kCompared = 4;
  constexpr int kPrompt = attention::PieceEnd(0) + kCompared / 2;
  const AttentionShape small{shape.query_heads > shape.kv_heads ? 2 : 1, 1, shape.head_size};
  AttentionOptions options{.scale = 4 / std::sqrt(static_cast<float>(shape.head_size))};
  Operands operands;
  const RotaryTable table = operands.Rotary(rotary, kPrompt + 1);
  HostMatrix qkv = operands.Values(kPrompt + 1, (small.query_heads + 2) * small.head_size);
  // It keeps the heads about as large as they are.
  const NormWeights head_norm{NormKind::kRms, 1e-5f, operands.Floats(small.head_size)};
  const DeviceNorm device_norm(context_, head_norm);
  reference::AttentionExtras extras;
  if (norms_heads) {
    options.query_norm = options.key_norm = options.value_norm = &device_norm;
    extras.query_norm = extras.key_norm = extras.value_norm = &head_norm;
  }

  const attention::DeviceRotary device_rotary(context_, table);
  attention::DeviceKvCache cache(
      context_, {1, CeilDiv(qkv.rows, kPageTokens), 1, small.head_size, dtype_, int8});
  const auto in = ToDevice(context_, dtype_, qkv);
  const int queries = small.query_heads * small.head_size;
  const auto out = Output(context_, dtype_, qkv.rows, queries);
  const auto check = [&](const std::string& phase, int first, int end) {
    const Tensor rows = in->tensor().Columns(0, options.appends ? qkv.columns : queries);
    RunOnce(context_, BatchOf(first, end), {small}, 1, [&](Step& step) {
      step.Attention(options, device_rotary, cache, rows.Rows(first, end - first),
                     out->tensor().Rows(first, end - first));
    });
    HostMatrix seen(end, qkv.columns);
    std::copy_n(qkv.values.begin(), seen.values.size(), seen.values.begin());
    first = std::max(first, end - kCompared);
    Compare(kernel + phase, out->tensor().Rows(first, end - first),
            reference::Attention(small, options, table, dtype_, std::move(seen), first, extras),
            int8);
  };
  check(" (prefill)", 0, kPrompt);
  check(" (decode)", kPrompt, kPrompt + 1);

  HostMatrix sinks(1, small.query_heads);
  sinks.values.front() = 5;  // It weighs nearly as much as the whole prompt.
  const auto device_sinks = ToDevice(context_, DType::kF32, sinks);
  extras.sinks = sinks.values;
  options = {.scale = options.scale,
             .query_norm = options.query_norm,
             .softcap = 1,
             .sinks = device_sinks.get(),
             .appends = false};
  check(" (prefill with a softcap and sinks)", 0, kCompared);
  check(" (decode with a softcap and sinks)", kPrompt, kPrompt + 1);
}

// As above, the prompt folds two pieces and the next token merges them. One set of kernels serves
// every shape, so the heads are few and small.
void SelfCheck::LatentAttention(const attention::RotaryView& rotary) {
  const std::string kernel = std::string(NameOf(dtype_)) + " latent attention" +
                             (rotary.query_gains != nullptr ? " with query gains" : "");
  if (2 * rotary.pairs > latent::kRotated ||
      !IsNew(kernel + (rotary.halves ? " halves " : " ") + std::to_string(rotary.pairs))) {
    return;
  }
  constexpr int kCompared = 4;
  constexpr int kPrompt = attention::PieceEnd(0) + kCompared / 2;
  constexpr LatentShape kShape{2, latent::kLatent, latent::kRotated, 16, 16};
  Operands operands;
  const RotaryTable table = operands.Rotary(rotary, kPrompt + 1);
  LatentWeights weights{
      kShape,
      {NormKind::kRms, 1e-5f, operands.Floats(kShape.latent)},
      operands.Dense(kShape.latent, kShape.heads * (kShape.key_size + kShape.value_size)),
      /*scale=*/0.4f};
  for (float& scale : weights.norm.scale) scale /= 8;  // Keys and values are then about 1.
  const HostMatrix queries =
      operands.Values(kPrompt + 1, kShape.heads * (kShape.key_size + kShape.rotated));
  const HostMatrix latents = operands.Values(kPrompt + 1, latent::kRowChannels);
  const HostMatrix all = reference::LatentAttention(weights, table, dtype_, queries, latents);

  const latent::DeviceLatent layer(context_, weights, dtype_);
  const attention::DeviceRotary device_rotary(context_, table);
  attention::DeviceKvCache cache(context_, {.layers = 1,
                                            .pages = CeilDiv(all.rows, kPageTokens),
                                            .kv_heads = 1,
                                            .head_size = kShape.latent,
                                            .dtype = dtype_,
                                            .rotated = kShape.rotated});
  const auto device_queries = ToDevice(context_, dtype_, queries);
  const auto device_latents = ToDevice(context_, DType::kF32, latents);
  const auto out = Output(context_, dtype_, all.rows, all.columns);
  const auto check = [&](const std::string& phase, int first, int end) {
    const auto rows = [&](const Buffer& buffer) {
      return buffer.tensor().Rows(first, end - first);
    };
    const ForwardPass pass = [&](Step& step) {
      step.LatentAttention(layer, device_rotary, cache, 0, rows(*device_queries),
                           rows(*device_latents), rows(*out));
    };
    RunOnce(context_, BatchOf(first, end), {}, 1, pass, {.latent_heads = {kShape.heads}});
    first = std::max(first, end - kCompared);
    HostMatrix expected(end - first, all.columns);
    std::copy_n(all[first].data(), expected.values.size(), expected.values.begin());
    Compare(kernel + phase, rows(*out), expected);
  };
  check(" (prefill)", 0, kPrompt);
  check(" (decode)", kPrompt, kPrompt + 1);
}

void SelfCheck::Sampling() {
  const std::string kernel = "sampling";
  if (!IsNew(kernel)) return;
  constexpr int kVocabulary = 100;
  const HostMatrix logits = Operands().Values(2, kVocabulary);
  Batch batch = BatchOf(0, logits.rows);
  // The first row would pick this token, but for its penalty.
  const auto likeliest =
      static_cast<int32_t>(std::ranges::max_element(logits[0]) - logits[0].begin());
  batch.history = {likeliest};
  batch.slot_histories = {{.slot = 0, .output_tokens = 1}};
  const reference::History history{.output = batch.history};
  batch.samples = {{.row = 0, .slot = 0, .top_logprobs = 0, .sampling = {.presence_penalty = 2}},
                   {.row = 1,
                    .slot = 1,
                    .top_logprobs = 0,
                    .draw = std::numeric_limits<uint64_t>::max() / 3,
                    .sampling = {.temperature = 0.5f, .top_k = 20, .top_p = 0.8f}}};
  batch.masks.assign(MaskWords(kVocabulary), 0x6DB6DB6D);
  batch.samples[1].mask = 0;
  const auto device_logits = ToDevice(context_, DType::kF32, logits);
  const std::vector<SampleResult> results =
      RunOnce(context_, batch, {}, kVocabulary,
              [&](Step& step) { step.Sample(device_logits->tensor(), 0); });
  const auto floats = [](const SampleResult& result) {
    return std::array{static_cast<float>(result.chosen.token), result.chosen.logprob};
  };
  for (size_t i = 0; i < results.size(); ++i) {
    const SampleResult expected =
        reference::Sample(logits[i], batch.samples[i], {}, history, batch.masks);
    Compare(kernel, floats(results[i]), floats(expected), 1e-4f);
  }
}

}  // namespace weft::cuda
