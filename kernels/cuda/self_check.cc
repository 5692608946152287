#include "kernels/cuda/self_check.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <memory>
#include <numeric>
#include <random>
#include <utility>
#include <variant>
#include <vector>

#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/buffer.h"
#include "kernels/cuda/pipeline.h"

namespace weft::cuda {
namespace {

using reference::HostMatrix;

// Made-up operands. Every value is exact in both 16-bit types.
class Operands {
 public:
  // In [-1, 1).
  std::vector<float> Floats(size_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = static_cast<float>(Below(256)) / 128 - 1;
    return values;
  }

  HostMatrix Values(int rows, int columns) {
    HostMatrix matrix(rows, columns);
    matrix.values = Floats(matrix.values.size());
    return matrix;
  }

  // A layer that takes the same paths through the kernels as `like`.
  LinearWeights LayerLike(const PackedLinear& like, int inputs) {
    constexpr int kOutputs = 96;
    LinearWeights weights{.bias = Floats(like.bias() != nullptr ? kOutputs : 0),
                          .activation = like.activation()};
    if (like.matrix().bits == kDenseBits) {
      weights.matrix = Dense(inputs, kOutputs);
    } else {
      weights.matrix = Quantized(like, inputs, kOutputs);
    }
    return weights;
  }

  RotaryTable Rotary(const attention::RotaryView& like, int positions) {
    RotaryTable table{like.halves ? RotaryStyle::kHalves : RotaryStyle::kInterleaved, like.pairs};
    for (const float angle : Floats(static_cast<size_t>(positions) * like.pairs)) {
      table.cos.push_back(std::cos(3 * angle));
      table.sin.push_back(std::sin(3 * angle));
    }
    return table;
  }

 private:
  uint32_t Below(uint32_t limit) { return engine_() % limit; }

  DenseMatrix Dense(int inputs, int outputs) {
    const std::vector<float> values = Floats(static_cast<size_t>(inputs) * outputs);
    const auto bytes = std::as_bytes(std::span(values));
    return {inputs, outputs, DType::kF32, {bytes.begin(), bytes.end()}};
  }

  QuantizedMatrix Quantized(const PackedLinear& like, int inputs, int outputs) {
    const int bits = like.matrix().bits;
    QuantizedMatrix matrix{inputs, outputs, bits, like.matrix().group_units * kUnitRows};
    matrix.codes.resize(static_cast<size_t>(inputs) * bits / 32 * outputs);
    std::ranges::generate(matrix.codes, std::ref(engine_));
    for (int i = 0; i < matrix.groups() * outputs; ++i) {
      matrix.zeros.push_back(Below(1 << bits));
      matrix.scales.push_back(std::ldexp(static_cast<float>(4 + Below(4)), -3 - bits));
    }
    if (like.ordered_rows() > 0) {
      matrix.input_order.resize(inputs);
      std::iota(matrix.input_order.rbegin(), matrix.input_order.rend(), 0);
    }
    return matrix;
  }

  std::mt19937 engine_;
};

std::unique_ptr<Buffer> ToDevice(Context& context, DType dtype, const HostMatrix& matrix) {
  auto buffer = std::make_unique<DeviceBuffer>(context, dtype, matrix.rows, matrix.columns);
  Upload(context, matrix.values, buffer->tensor());
  return buffer;
}

// Full of NaN, so that a value which no kernel writes is a mismatch.
std::unique_ptr<Buffer> Output(Context& context, DType dtype, int rows, int columns) {
  auto buffer = std::make_unique<DeviceBuffer>(context, dtype, rows, columns);
  context.Fill(buffer->tensor().data, 0xFF, buffer->bytes());
  return buffer;
}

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
                                  ForwardPass pass) {
  const int tokens = static_cast<int>(batch.tokens.size());
  const BatchLimits limits{tokens, std::max<int>(1, batch.samples.size()),
                           batch.positions.back() + 1};
  const Choices defaults(context);
  const auto pipeline =
      MakePipeline(context, {limits, shapes, vocabulary}, {}, defaults, std::move(pass));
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

void SelfCheck::Linear(const PackedLinear& layer, int most_rows) {
  const PackedMatrix& matrix = layer.matrix();
  const std::string traits =
      " " + std::to_string(static_cast<int>(layer.activation())) + " " +
      std::to_string(matrix.group_units) + (layer.ordered_rows() > 0 ? " ordered" : "") +
      (layer.bias() != nullptr ? " bias" : "") + (matrix.pieces() > 1 ? " pieces" : "");
  std::set<MatmulPlan> plans;
  for (int rows = 1; rows <= most_rows; ++rows) {
    const MatmulPlan plan = PlanMatmul(context_.device(), matrix, rows);
    if (plans.insert(plan).second && IsNew(Describe(layer, plan) + traits)) {
      CheckMatmul(layer, plan, std::min(rows + 2, 130));
    }
  }
  const std::string embedding = std::to_string(matrix.bits) + "-bit embedding";
  const bool may_be_table = layer.ordered_rows() == 0 && layer.activation() == Activation::kNone;
  if (may_be_table && IsNew(embedding)) CheckEmbedding(layer, embedding);
}

void SelfCheck::CheckMatmul(const PackedLinear& like, MatmulPlan plan, int rows) {
  Operands operands;
  LinearWeights weights;
  std::unique_ptr<PackedLinear> layer;
  // Just long enough to have several pieces, if the real layer does.
  for (int inputs = 128; !layer || layer->matrix().pieces() < std::min(like.matrix().pieces(), 2);
       inputs *= 2) {
    weights = operands.LayerLike(like, inputs);
    layer = std::make_unique<PackedLinear>(context_, weights, dtype_);
  }
  const HostMatrix in = operands.Values(rows, layer->inputs());
  const auto device_in = ToDevice(context_, dtype_, in);
  const auto out = Output(context_, dtype_, rows, layer->outputs());
  MatmulScratchSize scratch;
  scratch.Include(plan, *layer, rows);
  Matmul matmul(context_, scratch);
  matmul.Run(plan, *layer, device_in->tensor(), out->tensor(), Combine::kStore);
  HostMatrix expected = reference::Linear(weights, in);
  Compare(Describe(like, plan), out->tensor(), expected);
  if (like.activation() != Activation::kNone || !IsNew("residual")) return;

  const HostMatrix earlier = operands.Values(rows, layer->outputs());
  const auto residual = ToDevice(context_, DType::kF32, earlier);
  matmul.Run(plan, *layer, device_in->tensor(), residual->tensor(), Combine::kAdd);
  std::ranges::transform(expected.values, earlier.values, expected.values.begin(), std::plus());
  Compare(Describe(like, plan) + " into the residual", residual->tensor(), expected);
}

void SelfCheck::CheckEmbedding(const PackedLinear& like, const std::string& kernel) {
  const LinearWeights weights = Operands().LayerLike(like, 128);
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
  norm.Run(context_, device_in->tensor(), residual->tensor());
  std::ranges::transform(expected.values, in.values, expected.values.begin(), std::plus());
  Compare(kernel + " into the residual", residual->tensor(), expected);
}

void SelfCheck::NormInMatmul(const PackedLinear& like, const DeviceNorm& norm) {
  const std::string kernel(kNormInMatmul);
  if (!context_.switches().tuning || choices_.IsDropped(kernel) || !IsNew(kernel)) return;
  constexpr int kWidth = 128;
  Operands operands;
  const NormWeights weights{norm.kind(), 1e-5f, operands.Floats(kWidth)};
  const DeviceNorm small_norm(context_, weights);
  LinearWeights matrix = operands.LayerLike(like, kWidth);
  if (auto* quantized = std::get_if<QuantizedMatrix>(&matrix.matrix))
    quantized->input_order.clear();
  const PackedLinear layer(context_, matrix, dtype_);
  const HostMatrix in = operands.Values(2, kWidth);
  const auto device_in = ToDevice(context_, DType::kF32, in);
  const auto normed = Output(context_, dtype_, in.rows, kWidth);
  const auto out = Output(context_, dtype_, in.rows, layer.outputs());
  Matmul(context_, {})
      .Run({}, layer, normed->tensor(), out->tensor(), Combine::kStore,
           PendingNorm{&small_norm, device_in->tensor(), normed->tensor()});
  // The matmul's reference takes the rounded inputs, once they have passed.
  HostMatrix inputs = reference::Norm(weights, in);
  Compare(kernel, normed->tensor(), inputs);
  Download(context_, normed->tensor(), inputs.values);
  Compare(kernel, out->tensor(), reference::Linear(matrix, inputs));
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
  attention::NormalizeHeads(context_, shape, norm, norm, qkv->tensor().Rows(0, 1));
  Compare(kernel, qkv->tensor(), reference::Norm(weights, heads));
}

// A prompt that ends just inside the second piece, then one more token. The first folds pieces in a
// wide tile, and the second merges them from two narrow ones.
void SelfCheck::Attention(const AttentionShape& shape, const attention::RotaryView& rotary,
                          bool int8, bool norms_heads) {
  const std::string kernel = std::string(NameOf(dtype_)) + " attention with a head size of " +
                             std::to_string(shape.head_size) + (int8 ? " over an int8 cache" : "") +
                             (norms_heads ? " and normed heads" : "");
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
    options.query_norm = options.key_norm = &device_norm;
    extras.query_norm = extras.key_norm = &head_norm;
  }

  const attention::DeviceRotary device_rotary(context_, table);
  attention::DeviceKvCache cache(
      context_, {1, CeilDiv(qkv.rows, kPageTokens), 1, small.head_size, dtype_, int8});
  const auto in = ToDevice(context_, dtype_, qkv);
  const auto out = Output(context_, dtype_, qkv.rows, small.query_heads * small.head_size);
  const auto check = [&](const std::string& phase, int first, int end) {
    RunOnce(context_, BatchOf(first, end), {small}, 1, [&](Step& step) {
      step.Attention(options, device_rotary, cache, in->tensor().Rows(first, end - first),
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
