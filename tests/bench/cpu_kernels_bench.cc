// The CPU back end on random weights: single operations, and whole steps of a Llama decoder.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <bitset>
#include <memory>
#include <numbers>
#include <numeric>
#include <vector>

#include "kernels/cpu/cpu.h"
#include "tests/support/random.h"
#include "tests/support/steps.h"

namespace weft {
namespace {

constexpr int kThreads = 2;
constexpr int kMostThreads = 16;
// More than a last-level cache holds, so that weights come from memory as a model's do.
constexpr size_t kColdBytes = size_t{96} << 20;
// Attention scales its queries in place. This scale leaves them as they were, for the next call.
constexpr float kRepeatableScale = std::numbers::ln2_v<float>;

struct ModelShape {
  int layers;
  int hidden;
  int intermediate;
  AttentionShape attention;
  int vocabulary;

  int qkv() const { return (attention.query_heads + 2 * attention.kv_heads) * attention.head_size; }
};

constexpr ModelShape kSmolLm135M{30, 576, 1536, {9, 3, 64}, 49152};
constexpr ModelShape kTinyLlama{22, 2048, 5632, {32, 4, 64}, 32000};

std::unique_ptr<Backend> Open(int threads = kThreads) {
  return OpenCpuBackend(SupportedInstructionSets()[0], threads);
}

using MakeMatrix = Matrix (*)(int inputs, int outputs);

template <int kBits>
Matrix WithBits(int inputs, int outputs) {
  return Random(1).Quantized({inputs, outputs, kBits, 128});
}

template <Minifloat kFormat>
Matrix InFormat(int inputs, int outputs) {
  return Random(1).Minifloats(inputs, outputs, kFormat);
}

template <BlockType kType>
Matrix InBlocks(int inputs, int outputs) {
  return Random(1).Blocks(inputs, outputs, kType);
}

template <DType kType>
Matrix InFloats(int inputs, int outputs) {
  return Random(1).Dense(inputs, outputs, kType);
}

// Each sequence brings `tokens` after `depth` earlier ones, and samples from its last.
Batch MakeBatch(int sequences, int tokens, int depth) {
  Batch batch;
  std::vector<int32_t> pages(CeilDiv(depth + tokens, kPageTokens));
  std::vector<int32_t> ids(tokens);
  for (int s = 0; s < sequences; ++s) {
    std::iota(pages.begin(), pages.end(), s * pages.size());
    std::iota(ids.begin(), ids.end(), s);
    AddSequence(batch, ids, depth, pages);
    batch.samples.push_back({.row = (s + 1) * tokens - 1, .slot = s});
  }
  return batch;
}

void Measure(benchmark::State& state, Pipeline& pipeline, const Batch& batch) {
  RunBatch(pipeline, batch);
  while (state.KeepRunning()) RunBatch(pipeline, batch);
}

benchmark::Counter Rate(double per_iteration) {
  return {per_iteration, benchmark::Counter::kIsIterationInvariantRate};
}

// A cache for `batch`, written all over: untouched memory would read as one page of zeros.
std::unique_ptr<KvCache> FilledCache(Backend& backend, const ModelShape& model, const Batch& batch,
                                     const Rotary& rotary) {
  const AttentionShape& shape = model.attention;
  auto cache = backend.CreateKvCache(
      {model.layers, static_cast<int>(batch.pages.size()), shape.kv_heads, shape.head_size});
  const HostMatrix values = Random(2).Values(kPageTokens, model.qkv());
  const auto qkv = ToDevice(backend, DType::kF32, values);
  const auto out = backend.Allocate(DType::kF32, kPageTokens, model.hidden);
  const auto pipeline =
      backend.CreatePipeline(ShapeFor(BatchOfRows(kPageTokens), {shape}), [&](Step& step) {
        for (int layer = 0; layer < model.layers; ++layer) {
          step.Attention({layer, kRepeatableScale}, rotary, *cache, qkv->tensor(), out->tensor());
        }
      });
  Batch page = BatchOfRows(kPageTokens);
  for (int32_t id = 0; id < batch.pages.size(); ++id) {
    page.pages[0] = id;
    RunBatch(*pipeline, page);
  }
  return cache;
}

std::unique_ptr<Rotary> LoadRotary(Backend& backend, const ModelShape& model, int positions) {
  return backend.Load(
      MakeRotaryTable(RotaryStyle::kHalves, model.attention.head_size / 2, positions));
}

void Linear(benchmark::State& state, MakeMatrix make) {
  const int inputs = state.range(0);
  const int outputs = state.range(1);
  const int rows = state.range(2);
  const auto backend = Open();
  const LinearWeights weights{make(inputs, outputs)};
  std::vector<std::unique_ptr<LinearLayer>> layers;
  size_t bytes = 0;
  while (bytes < kColdBytes / CeilDiv(rows, 32)) {
    bytes += layers.emplace_back(backend->Load(weights))->bytes();
  }
  const auto in = ToDevice(*backend, DType::kF32, Random(2).Values(rows, inputs));
  const auto out = backend->Allocate(DType::kF32, rows, outputs);
  const Batch batch = BatchOfRows(rows);
  const auto pipeline = backend->CreatePipeline(ShapeFor(batch), [&](Step& step) {
    for (const auto& layer : layers) {
      step.Linear(*layer, in->tensor(), out->tensor(), Combine::kStore);
    }
  });
  Measure(state, *pipeline, batch);
  state.counters["MAC"] = Rate(1.0 * rows * inputs * outputs * layers.size());
  state.counters["bytes"] = Rate(bytes);
}

// The experts of granite-3.1-1b-a400m. `bytes` counts only those that a row chose.
void Experts(benchmark::State& state, MakeMatrix make) {
  constexpr int kHidden = 1024;
  constexpr int kWidth = 512;
  constexpr int kExperts = 32;
  constexpr int kChosen = 8;
  const int rows = state.range(0);
  const auto backend = Open();
  ExpertWeights weights{{.chosen = kChosen, .gains = std::vector(kExperts, 1.0f)}};
  weights.up.assign(kExperts, {make(kHidden, 2 * kWidth), {}, Activation::kSiluGate});
  weights.down.assign(kExperts, {make(kWidth, kHidden)});
  const HostMatrix logits = Random(3).Values(rows, kExperts);
  std::bitset<kExperts> used;
  for (int row = 0; row < rows; ++row) {
    for (const auto& one : reference::Route(weights.routing, logits[row])) used.set(one.expert);
  }
  std::vector<std::unique_ptr<ExpertLayer>> layers;
  size_t bytes = 0;
  while (bytes < 3 * kColdBytes / CeilDiv(rows, 32)) {
    bytes += layers.emplace_back(backend->Load(weights))->bytes() * used.count() / kExperts;
  }
  const auto scores = ToDevice(*backend, DType::kF32, logits);
  const auto in = ToDevice(*backend, DType::kF32, Random(2).Values(rows, kHidden));
  const auto out = backend->Allocate(DType::kF32, rows, kHidden);
  const Batch batch = BatchOfRows(rows);
  const auto pipeline = backend->CreatePipeline(ShapeFor(batch), [&](Step& step) {
    for (const auto& layer : layers) {
      step.Experts(*layer, scores->tensor(), in->tensor(), out->tensor(), Combine::kStore);
    }
  });
  Measure(state, *pipeline, batch);
  state.counters["MAC"] = Rate(3.0 * rows * kChosen * kHidden * kWidth * layers.size());
  state.counters["bytes"] = Rate(bytes);
}

void Attention(benchmark::State& state, const ModelShape& model) {
  Batch batch = MakeBatch(state.range(0), state.range(1), state.range(2));
  for (int s = 1; s < batch.sequences(); ++s) {
    std::copy_n(batch.pages.begin(), state.range(3) / kPageTokens, &batch.pages[batch.cu_pages[s]]);
  }
  const PipelineShape shape = ShapeFor(batch, {model.attention});
  const auto backend = Open();
  const auto rotary = LoadRotary(*backend, model, shape.limits.context);
  const auto cache = FilledCache(*backend, model, batch, *rotary);
  const auto qkv =
      ToDevice(*backend, DType::kF32, Random(2).Values(shape.limits.tokens, model.qkv()));
  const auto out = backend->Allocate(DType::kF32, shape.limits.tokens, model.hidden);
  const auto pipeline = backend->CreatePipeline(shape, [&](Step& step) {
    for (int layer = 0; layer < model.layers; ++layer) {
      step.Attention({layer, kRepeatableScale}, *rotary, *cache, qkv->tensor(), out->tensor());
    }
  });
  Measure(state, *pipeline, batch);
  const double keys = std::accumulate(batch.positions.begin(), batch.positions.end(), 0.0);
  state.counters["MAC"] = Rate(2 * keys * model.hidden * model.layers);
  state.counters["bytes"] = Rate(cache->bytes());
}

// Logits spread evenly over a range of `state.range(1)`: the narrower, the more tokens compete.
void Sample(benchmark::State& state, const Sampling& sampling) {
  const int vocabulary = state.range(0);
  const auto backend = Open();
  const auto logits = ToDevice(*backend, DType::kF32,
                               Random(2).Values(1, vocabulary, DType::kF32, state.range(1) / 2.0f));
  Batch batch = MakeBatch(1, 1, 0);
  batch.samples[0].sampling = sampling;
  batch.samples[0].draw = uint64_t{1} << 63;
  const auto pipeline = backend->CreatePipeline(
      ShapeFor(batch, {}, vocabulary), [&](Step& step) { step.Sample(logits->tensor(), 0); });
  Measure(state, *pipeline, batch);
}

// The head has 8 bits.
void Decoder(benchmark::State& state, const ModelShape& model, MakeMatrix make) {
  const Batch batch = MakeBatch(state.range(1), state.range(2), state.range(3));
  const PipelineShape shape = ShapeFor(batch, {model.attention}, model.vocabulary);
  const auto backend = Open(state.range(0));
  const auto load = [&](int inputs, int outputs, Activation activation = Activation::kNone) {
    const LinearWeights weights{make(inputs, outputs), {}, activation};
    std::vector<std::unique_ptr<LinearLayer>> layers(model.layers);
    std::ranges::generate(layers, [&] { return backend->Load(weights); });
    return layers;
  };
  const auto to_qkv = load(model.hidden, model.qkv());
  const auto from_heads = load(model.hidden, model.hidden);
  const auto up = load(model.hidden, 2 * model.intermediate, Activation::kSiluGate);
  const auto down = load(model.intermediate, model.hidden);
  const auto head = backend->Load(LinearWeights{WithBits<8>(model.hidden, model.vocabulary)});
  const auto norm =
      backend->Load(NormWeights{NormKind::kRms, 1e-5, std::vector(model.hidden, 1.0f)});
  const auto rotary = LoadRotary(*backend, model, shape.limits.context);
  const auto cache = FilledCache(*backend, model, batch, *rotary);

  std::vector<std::unique_ptr<Buffer>> buffers;
  const auto allocate = [&](int rows, int columns) {
    return buffers.emplace_back(backend->Allocate(DType::kF32, rows, columns))->tensor();
  };
  const Tensor residual = allocate(shape.limits.tokens, model.hidden);
  const Tensor hidden = allocate(shape.limits.tokens, model.hidden);
  const Tensor qkv = allocate(shape.limits.tokens, model.qkv());
  const Tensor gated = allocate(shape.limits.tokens, model.intermediate);
  const Tensor logits = allocate(batch.sequences(), model.vocabulary);
  const auto pipeline = backend->CreatePipeline(shape, [&](Step& step) {
    step.Embed(*head, 1, residual);
    for (int layer = 0; layer < model.layers; ++layer) {
      step.Norm(*norm, residual, hidden, Combine::kStore);
      step.Linear(*to_qkv[layer], hidden, qkv, Combine::kStore);
      step.Attention({layer, 0.125}, *rotary, *cache, qkv, hidden);
      step.Linear(*from_heads[layer], hidden, residual, Combine::kAdd);
      step.Norm(*norm, residual, hidden, Combine::kStore);
      step.Linear(*up[layer], hidden, gated, Combine::kStore);
      step.Linear(*down[layer], gated, residual, Combine::kAdd);
    }
    step.NormSampleRows(*norm, residual, 0, hidden.Rows(0, logits.rows));
    step.Linear(*head, hidden.Rows(0, logits.rows), logits, Combine::kStore);
    step.Sample(logits, 0);
  });
  Measure(state, *pipeline, batch);
  state.counters["tokens"] = Rate(shape.limits.tokens);
}

using Benchmark = benchmark::internal::Benchmark;

void InRealTime(Benchmark* bench) { bench->UseRealTime()->Unit(benchmark::kMillisecond); }

void LinearCases(Benchmark* bench) {
  bench->Apply(InRealTime)->ArgNames({"inputs", "outputs", "rows"});
  for (const auto& [inputs, outputs] : {std::pair{512, 1024}, {2048, 2048}, {5632, 2048}}) {
    for (const int rows : {1, 4, 16, 512}) bench->Args({inputs, outputs, rows});
  }
}

void ExpertCases(Benchmark* bench) {
  bench->Apply(InRealTime)->ArgName("rows")->Arg(1)->Arg(16)->Arg(512);
}

// Prefill, one stream, one deep stream, and 16 streams.
constexpr int64_t kLoads[][3] = {{1, 512, 0}, {1, 1, 64}, {1, 1, 2048}, {16, 1, 160}};

void AttentionCases(Benchmark* bench) {
  bench->Apply(InRealTime)->ArgNames({"sequences", "tokens", "depth", "shared"});
  for (const auto& [sequences, tokens, depth] : kLoads) bench->Args({sequences, tokens, depth, 0});
  bench->Args({16, 1, 1056, 1024});
}

void DecoderCases(Benchmark* bench) {
  bench->Apply(InRealTime)->ArgNames({"threads", "sequences", "tokens", "depth"});
  for (const auto& [sequences, tokens, depth] : kLoads) {
    for (int threads = 1; threads <= std::min(kMostThreads, AvailableThreads()); threads *= 2) {
      bench->Args({threads, sequences, tokens, depth});
    }
  }
}

void SampleCases(Benchmark* bench) {
  bench->Apply(InRealTime)->ArgNames({"vocabulary", "range"})->ArgsProduct({{150000}, {4, 200}});
}

BENCHMARK_CAPTURE(Linear, bf16, InFloats<DType::kBF16>)->Apply(LinearCases);
BENCHMARK_CAPTURE(Linear, f16, InFloats<DType::kF16>)->Apply(LinearCases);
BENCHMARK_CAPTURE(Linear, int8, WithBits<8>)->Apply(LinearCases);
BENCHMARK_CAPTURE(Linear, int4, WithBits<4>)->Apply(LinearCases);
BENCHMARK_CAPTURE(Linear, mxfp4, InFormat<Minifloat::kMxFp4>)->Apply(LinearCases);
BENCHMARK_CAPTURE(Linear, Q4_0, InBlocks<BlockType::kQ4_0>)->Apply(LinearCases);
BENCHMARK_CAPTURE(Linear, Q5_0, InBlocks<BlockType::kQ5_0>)->Apply(LinearCases);
BENCHMARK_CAPTURE(Linear, Q8_0, InBlocks<BlockType::kQ8_0>)->Apply(LinearCases);
BENCHMARK_CAPTURE(Linear, Q4_K, InBlocks<BlockType::kQ4_K>)->Apply(LinearCases);
BENCHMARK_CAPTURE(Linear, Q5_K, InBlocks<BlockType::kQ5_K>)->Apply(LinearCases);
BENCHMARK_CAPTURE(Linear, Q6_K, InBlocks<BlockType::kQ6_K>)->Apply(LinearCases);
BENCHMARK_CAPTURE(Linear, IQ4_XS, InBlocks<BlockType::kIQ4_XS>)->Apply(LinearCases);
BENCHMARK_CAPTURE(Experts, bf16, InFloats<DType::kBF16>)->Apply(ExpertCases);
BENCHMARK_CAPTURE(Experts, int8, WithBits<8>)->Apply(ExpertCases);
BENCHMARK_CAPTURE(Experts, int4, WithBits<4>)->Apply(ExpertCases);
BENCHMARK_CAPTURE(Experts, Q4_K, InBlocks<BlockType::kQ4_K>)->Apply(ExpertCases);
BENCHMARK_CAPTURE(Experts, fp8, InFormat<Minifloat::kFp8>)->Apply(ExpertCases);
BENCHMARK_CAPTURE(Experts, mxfp4, InFormat<Minifloat::kMxFp4>)->Apply(ExpertCases);
BENCHMARK_CAPTURE(Experts, nvfp4, InFormat<Minifloat::kNvFp4>)->Apply(ExpertCases);
BENCHMARK_CAPTURE(Attention, 135M, kSmolLm135M)->Apply(AttentionCases);
BENCHMARK_CAPTURE(Attention, 1B, kTinyLlama)->Apply(AttentionCases);
BENCHMARK_CAPTURE(Sample, greedy, {})->Apply(SampleCases);
BENCHMARK_CAPTURE(Sample, top_k, {.temperature = 1, .top_k = 40})->Apply(SampleCases);
BENCHMARK_CAPTURE(Sample, top_p, {.temperature = 1, .top_p = 0.9})->Apply(SampleCases);
BENCHMARK_CAPTURE(Decoder, 135M_int4, kSmolLm135M, WithBits<4>)->Apply(DecoderCases);
BENCHMARK_CAPTURE(Decoder, 135M_Q4_0, kSmolLm135M, InBlocks<BlockType::kQ4_0>)->Apply(DecoderCases);
BENCHMARK_CAPTURE(Decoder, 1B_int4, kTinyLlama, WithBits<4>)->Apply(DecoderCases);
BENCHMARK_CAPTURE(Decoder, 1B_Q4_K, kTinyLlama, InBlocks<BlockType::kQ4_K>)->Apply(DecoderCases);

}  // namespace
}  // namespace weft

int main(int count, char** arguments) {
  benchmark::Initialize(&count, arguments);
  if (benchmark::ReportUnrecognizedArguments(count, arguments)) return 2;
  benchmark::AddCustomContext("back end", weft::Open()->description());
  benchmark::RunSpecifiedBenchmarks();
}
