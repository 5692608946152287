// The part of Bench that times attention, norms and sampling.
#include <algorithm>
#include <numeric>

#include "tests/bench/gpu/bench.h"
#include "tests/support/steps.h"

namespace weft {
namespace {

using std::to_string;

// Sequences of `tokens` new tokens from `first_position`, each with pages for `context` tokens.
Batch UniformBatch(int first_sequence, int sequences, int first_position, int tokens, int context) {
  Batch batch;
  for (int sequence = first_sequence; sequence < first_sequence + sequences; ++sequence) {
    std::vector<int32_t> pages(CeilDiv(first_position + tokens, kPageTokens));
    std::iota(pages.begin(), pages.end(), sequence * CeilDiv(context, kPageTokens));
    AddSequence(batch, std::vector<int32_t>(tokens), first_position, pages);
  }
  return batch;
}

// Runs the first `length` tokens of each sequence, `most_rows` at a time.
void Prefill(Pipeline& pipeline, int sequences, int length, int most_rows, int context) {
  for (int sequence = 0; sequence < sequences; ++sequence) {
    for (int position = 0; position < length; position += most_rows) {
      const int count = std::min(most_rows, length - position);
      RunBatch(pipeline, UniformBatch(sequence, 1, position, count, context));
    }
  }
}

}  // namespace

void Bench::Attention(const std::string& model, AttentionShape shape, int sequences, int tokens,
                      int context) {
  const bool prefill = tokens > 1;
  if (small_) {
    shape = {shape.query_heads / 8, shape.kv_heads / 8, shape.head_size};
    sequences = std::min(sequences, 2);
    context = std::min(context, Most());
    tokens = std::min(tokens, context);
  }
  KvCacheShape cache_shape{1, sequences * CeilDiv(context, kPageTokens), shape.kv_heads,
                           shape.head_size};
  const double bytes = static_cast<double>(cache_shape.bytes_per_token()) * sequences * context;
  cache_shape.layers = CopiesOf(bytes);
  const auto cache = backend_->CreateKvCache(cache_shape);
  const auto rotary =
      backend_->Load(MakeRotaryTable(RotaryStyle::kHalves, shape.head_size / 2, context));
  const int most_rows = std::max(sequences * tokens, std::min(context, kMostRowsAtOnce));
  const int width = shape.query_heads * shape.head_size;
  const auto qkv = Noise(DType::kF16, most_rows, width + 2 * shape.kv_heads * shape.head_size);
  const auto out = backend_->Allocate(DType::kF16, most_rows, width);
  const auto attend = [&](Step& step, int layer, int window) {
    step.Attention({layer, 1 / std::sqrt(static_cast<float>(shape.head_size)), window}, *rotary,
                   *cache, qkv->tensor().Rows(0, step.tokens()),
                   out->tensor().Rows(0, step.tokens()));
  };

  if (prefill) {
    // A back end tunes itself only for a model that has some weights.
    const LoadedMatmul weights = Load({"", 4096, 4096}, WeightFormat::kF16, 1);
    backend_->Tune({most_rows, sequences, context}, [&](Step& step) {
      weights.QueueAll(step, 1);
      attend(step, 0, 0);
    });
  }

  // A narrow window makes filling the cache cheap.
  const auto filler = backend_->CreatePipeline(
      {{most_rows, 1, context}, {shape}, 1, {kPageTokens}}, [&](Step& step) {
        for (int layer = 0; layer < cache_shape.layers; ++layer) attend(step, layer, kPageTokens);
      });
  Prefill(*filler, sequences, context - tokens, most_rows, context);

  const double seconds = Time({{sequences * tokens, sequences, context}, {shape}, 1},
                              UniformBatch(0, sequences, context - tokens, tokens, context),
                              cache_shape.layers, [&](Step& s, int layer) { attend(s, layer, 0); });
  const double flops = 4.0 * width * sequences * tokens * (context - tokens / 2.0);
  Report(model + (prefill ? " prefill" : " decode") + " attention, " + to_string(sequences) +
             " x " + to_string(context),
         seconds, {bytes, flops},
         "\"attention\": " + JsonList({sequences, tokens, context, shape.query_heads,
                                       shape.kv_heads, shape.head_size}));
}

void Bench::LatentAttention(const std::string& model, LatentShape shape, int sequences, int tokens,
                            int context) {
  if (small_) {
    shape.heads = CeilDiv(shape.heads, 64);
    sequences = std::min(sequences, 2);
    context = std::min(context, Most());
    tokens = std::min(tokens, context);
  }
  const int cached = shape.latent + shape.rotated;
  const int expanded = shape.key_size + shape.value_size;
  const double weights = 1.0 * shape.heads * expanded * shape.latent;
  const double bytes = 2 * (weights + 1.0 * cached * sequences * context);
  const int copies = CopiesOf(bytes);
  const auto cache = backend_->CreateKvCache({.layers = copies,
                                              .pages = sequences * CeilDiv(context, kPageTokens),
                                              .kv_heads = 1,
                                              .head_size = shape.latent,
                                              .rotated = shape.rotated});
  const auto rotary =
      backend_->Load(MakeRotaryTable(RotaryStyle::kInterleaved, shape.rotated / 2, context));
  const int most_rows = std::max(sequences * tokens, std::min(context, kMostRowsAtOnce));
  const int query_size = shape.key_size + shape.rotated;
  const auto queries = Noise(DType::kF16, most_rows, shape.heads * query_size);
  const auto latents = Noise(DType::kF32, most_rows, cached);
  const auto out = backend_->Allocate(DType::kF16, most_rows, shape.heads * shape.value_size);
  const auto weights_for = [&](int heads) {
    return LatentWeights{{heads, shape.latent, shape.rotated, shape.key_size, shape.value_size},
                         {NormKind::kRms, 1e-6f, random_.Floats(shape.latent, 0.5f, 1.5f)},
                         random_.Dense(shape.latent, heads * expanded, DType::kF16),
                         1 / std::sqrt(static_cast<float>(query_size))};
  };
  const auto attend = [&](Step& step, const LatentLayer& layer, int heads, int copy) {
    const auto rows = [&](const Buffer& buffer) { return buffer.tensor().Rows(0, step.tokens()); };
    step.LatentAttention(layer, *rotary, *cache, copy,
                         rows(*queries).Columns(0, heads * query_size), rows(*latents),
                         rows(*out).Columns(0, heads * shape.value_size));
  };

  {
    // A single head makes filling the cache cheap.
    const auto layer = backend_->Load(weights_for(1));
    const auto filler = backend_->CreatePipeline({{most_rows, 1, context}, {}, 1}, [&](Step& step) {
      for (int copy = 0; copy < copies; ++copy) attend(step, *layer, 1, copy);
    });
    Prefill(*filler, sequences, context - tokens, most_rows, context);
  }

  const LatentWeights one = weights_for(shape.heads);
  std::vector<std::unique_ptr<LatentLayer>> layers(copies);
  for (auto& layer : layers) layer = backend_->Load(one);
  const double seconds =
      Time({{sequences * tokens, sequences, context}, {}, 1},
           UniformBatch(0, sequences, context - tokens, tokens, context), copies,
           [&](Step& step, int copy) { attend(step, *layers[copy], shape.heads, copy); });
  const double per_token =
      weights + shape.heads * (cached + shape.latent) * (context - tokens / 2.0);
  Report(model + (tokens > 1 ? " prefill" : " decode") + " latents, " + to_string(sequences) +
             " x " + to_string(context),
         seconds, {bytes, 2 * per_token * sequences * tokens});
}

void Bench::Norm(int rows, int width) {
  rows = std::min(rows, Most());
  const auto layer = backend_->Load({NormKind::kRms, 1e-5f, random_.Floats(width, 0.5f, 1.5f)});
  const Work work{6.0 * rows * width};
  const auto in = Noise(DType::kF32, rows, width);
  const auto out = backend_->Allocate(DType::kF16, rows, width);
  const double seconds = Time(RowsShape(1), BatchOfRows(1), 1, [&](Step& step, int) {
    step.Norm(*layer, in->tensor(), out->tensor(), Combine::kStore);
  });
  Report("norm (warm), " + to_string(rows) + " rows", seconds, work);
}

void Bench::Sample(const std::string& name, int rows, int vocabulary, SampleRow row) {
  rows = small_ ? 1 : rows;
  vocabulary = Scaled(vocabulary, 64);
  const auto logits = Noise(DType::kF32, rows, vocabulary, 8);
  Batch batch = UniformBatch(0, rows, 0, 1, 1);
  for (; row.row < rows; row.slot = ++row.row) {
    row.draw = random_.Bits();
    batch.samples.push_back(row);
  }
  const double seconds = Time({{rows, rows, 1}, {}, vocabulary}, batch, 1,
                              [&](Step& step, int) { step.Sample(logits->tensor(), 0); });
  Report("sampling (warm), " + name + ", " + to_string(rows) + " rows", seconds,
         {4.0 * rows * vocabulary});
}

}  // namespace weft
