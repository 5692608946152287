// Whole steps of Qwen3.5-0.8B's shape on the CPU, with random weights. For each format, it prints
// the share of prefill that DeltaNet takes, and how much of its speed decoding keeps at depth.
//
//   hybrid_bench [THREADS [INSTRUCTION_SET [FORMAT]]]
#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <memory>
#include <numeric>
#include <string_view>
#include <vector>

#include "kernels/cpu/cpu.h"
#include "tests/support/random.h"
#include "tests/support/steps.h"

namespace weft {
namespace {

constexpr int kLayers = 24;
constexpr int kPeriod = 4;  // The last layer of so many is attention.
constexpr int kAttentionLayers = kLayers / kPeriod;
constexpr int kDeltaLayers = kLayers - kAttentionLayers;
constexpr int kHidden = 1024;
constexpr int kIntermediate = 3584;
constexpr int kVocabulary = 248320;
constexpr int kRotaryPairs = 32;
constexpr AttentionShape kAttention{8, 2, 256};
constexpr int kQueries = kAttention.query_heads * kAttention.head_size;
constexpr int kQkv = kQueries + 2 * kAttention.kv_heads * kAttention.head_size;
constexpr DeltaShape kDelta{16, 16, 128, 128};

constexpr int kPromptTokens = 512;
constexpr int kDepth = 8192;
constexpr int kTokenPages = kDepth / kPageTokens + 1;

struct Format {
  const char* name;
  int bits;
  int head_bits;
};

constexpr Format kFormats[] = {{"bf16", 16, 16}, {"int8", 8, 8}, {"int4", 4, 8}};

struct Seconds {
  double step = 0;
  double delta = 0;
};

using Layers = std::vector<std::unique_ptr<LinearLayer>>;

class Model {
 public:
  Model(Backend& backend, const Format& format, int threads)
      : backend_(backend), format_(format), threads_(threads) {
    const DeltaWeights delta{kDelta, random_.Floats(kDelta.convolved() * DeltaShape::kTaps, -1, 1),
                             random_.Floats(kDelta.value_heads, 0.01, 16),
                             random_.Floats(kDelta.value_heads, -6, 0), Ones(kDelta.value_size)};
    for (int layer = 0; layer < kDeltaLayers; ++layer) deltas_.push_back(backend.Load(delta));

    KvCacheShape cache{kAttentionLayers, 0, kAttention.kv_heads, kAttention.head_size};
    const size_t page_bytes = cache.bytes_per_token() * kPageTokens;
    shape_.state_pages = kDelta.StatePages(kDeltaLayers, page_bytes);
    cache.pages = kTokenPages + shape_.state_pages;
    memory_ = backend.CreatePageMemory(cache.pages, page_bytes);
    cache.placement.memory = memory_.get();
    cache_ = backend.CreateKvCache(cache);
    FillCache();
    pipeline_ = backend.CreatePipeline(shape_, [this](Step& step) { Pass(step); });
  }

  Seconds Time(int position, int tokens) {
    const Batch batch = MakeBatch(position, tokens);
    delta_seconds_ = 0;
    const double start = Now();
    const std::vector<SampleResult> results = RunBatch(*pipeline_, batch);
    if (results.empty() || !results[0].finite) {
      std::fprintf(stderr, "%s\n", backend_.failure().value_or("a logit is not finite").c_str());
      std::exit(1);
    }
    return {Now() - start, delta_seconds_};
  }

 private:
  // One thread goes by its own time, which other programs disturb less.
  double Now() const {
    if (threads_ == 1) return static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch())
        .count();
  }

  static NormWeights Ones(int columns) {
    return {NormKind::kRms, 1e-6, std::vector(columns, 1.0f)};
  }

  Layers Load(int count, int inputs, int outputs, int bits,
              Activation activation = Activation::kNone) {
    const LinearWeights weights{bits == 16 ? Matrix(random_.Dense(inputs, outputs, DType::kBF16))
                                           : Matrix(random_.Quantized({inputs, outputs, bits})),
                                {},
                                activation};
    Layers layers(count);
    std::ranges::generate(layers, [&] { return backend_.Load(weights); });
    return layers;
  }

  Tensor Allocate(int rows, int columns) {
    return buffers_.emplace_back(backend_.Allocate(DType::kF32, rows, columns))->tensor();
  }

  Batch MakeBatch(int position, int tokens) const {
    std::vector<int32_t> ids(std::max(tokens, kTokenPages + shape_.state_pages));
    std::iota(ids.begin(), ids.end(), 0);
    Batch batch;
    AddSequence(batch, std::span(ids).first(tokens), position,
                std::span(ids).first(CeilDiv(position + tokens, kPageTokens)));
    const int32_t state = AddState(batch, std::span(ids).subspan(kTokenPages, shape_.state_pages));
    batch.states.push_back({position == 0 ? kNone : state, {{{state, tokens}}}});
    batch.samples.push_back({.row = tokens - 1});
    return batch;
  }

  // Untouched memory would read as one page of zeros.
  void FillCache() {
    backend_.Upload(random_.Values(kPageTokens, kQkv).values, qkv_.Rows(0, kPageTokens));
    const auto pipeline = backend_.CreatePipeline(shape_, [this](Step& step) {
      for (int layer = 0; layer < kAttentionLayers; ++layer) Attend(step, layer);
    });
    Batch batch = MakeBatch(0, kPageTokens);
    for (int32_t page = 0; page < kTokenPages; ++page) {
      batch.pages[0] = page;
      RunBatch(*pipeline, batch);
    }
  }

  void Attend(Step& step, int layer) {
    step.Attention({layer, 1 / 16.0f, 0, head_norm_.get(), head_norm_.get()}, *rotary_, *cache_,
                   qkv_.Rows(0, step.tokens()), heads_.Rows(0, step.tokens()));
  }

  void Pass(Step& step) {
    const auto rows = [&](Tensor tensor) { return tensor.Rows(0, step.tokens()); };
    const auto linear = [&](const LinearLayer& layer, Tensor in, Tensor out,
                            Combine combine = Combine::kStore) {
      step.Linear(layer, rows(in), rows(out), combine);
    };
    step.Embed(*head_[0], 1, rows(residual_));
    for (int layer = 0, attention = 0, delta = 0; layer < kLayers; ++layer) {
      step.Norm(*norm_, rows(residual_), rows(normed_), Combine::kStore);
      if (layer % kPeriod == kPeriod - 1) {
        linear(*to_qkv_[attention], normed_, qkv_);
        Attend(step, attention);
        linear(*to_output_gates_[attention++], normed_, heads_, Combine::kMultiply);
      } else {
        linear(*to_qkvz_[delta], normed_, qkvz_);
        linear(*to_gates_[delta], normed_, gates_);
        delta_seconds_ -= Now();
        step.DeltaRule(*deltas_[delta], *memory_, delta, rows(qkvz_), rows(gates_), rows(heads_));
        delta_seconds_ += Now();
        ++delta;
      }
      linear(*from_heads_[layer], heads_, residual_, Combine::kAdd);
      step.Norm(*norm_, rows(residual_), rows(normed_), Combine::kStore);
      linear(*up_[layer], normed_, gated_);
      linear(*down_[layer], gated_, residual_, Combine::kAdd);
    }
    step.NormSampleRows(*norm_, rows(residual_), 0, normed_.Rows(0, 1));
    step.Linear(*head_[0], normed_.Rows(0, 1), logits_, Combine::kStore);
    step.Sample(logits_, 0);
  }

  Backend& backend_;
  Format format_;
  int threads_;
  Random random_{1};
  double delta_seconds_ = 0;

  Layers head_ = Load(1, kHidden, kVocabulary, format_.head_bits);
  Layers to_qkv_ = Load(kAttentionLayers, kHidden, kQkv, format_.bits);
  Layers to_output_gates_ =
      Load(kAttentionLayers, kHidden, kQueries, format_.bits, Activation::kSigmoid);
  Layers to_qkvz_ = Load(kDeltaLayers, kHidden, kDelta.convolved() + kDelta.values(), format_.bits);
  Layers to_gates_ = Load(kDeltaLayers, kHidden, 2 * kDelta.value_heads, 16);
  Layers from_heads_ = Load(kLayers, kQueries, kHidden, format_.bits);
  Layers up_ = Load(kLayers, kHidden, 2 * kIntermediate, format_.bits, Activation::kSiluGate);
  Layers down_ = Load(kLayers, kIntermediate, kHidden, format_.bits);
  std::vector<std::unique_ptr<DeltaLayer>> deltas_;
  std::unique_ptr<NormLayer> norm_ = backend_.Load(Ones(kHidden));
  std::unique_ptr<NormLayer> head_norm_ = backend_.Load(Ones(kAttention.head_size));
  std::unique_ptr<Rotary> rotary_ =
      backend_.Load(MakeRotaryTable(RotaryStyle::kHalves, kRotaryPairs, kDepth + 1));

  std::vector<std::unique_ptr<Buffer>> buffers_;
  Tensor residual_ = Allocate(kPromptTokens, kHidden);
  Tensor normed_ = Allocate(kPromptTokens, kHidden);
  Tensor qkv_ = Allocate(kPromptTokens, kQkv);
  Tensor qkvz_ = Allocate(kPromptTokens, kDelta.convolved() + kDelta.values());
  Tensor gates_ = Allocate(kPromptTokens, 2 * kDelta.value_heads);
  Tensor heads_ = Allocate(kPromptTokens, kQueries);  // DeltaNet's values are as many.
  Tensor gated_ = Allocate(kPromptTokens, kIntermediate);
  Tensor logits_ = Allocate(1, kVocabulary);

  PipelineShape shape_{{kPromptTokens, 1, kDepth + 1}, {kAttention}, kVocabulary};
  std::unique_ptr<PageMemory> memory_;
  std::unique_ptr<KvCache> cache_;
  std::unique_ptr<Pipeline> pipeline_;
};

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void Report(Backend& backend, const Format& format, int threads) {
  constexpr int kPrefills = 3;
  constexpr int kDecodes = 31;
  Model model(backend, format, threads);
  std::vector<double> prefill_rates(kPrefills);
  std::vector<double> shares(kPrefills);
  for (int i = 0; i < kPrefills; ++i) {
    const Seconds prefill = model.Time(0, kPromptTokens);
    prefill_rates[i] = kPromptTokens / prefill.step;
    shares[i] = prefill.delta / prefill.step;
  }
  // By turns, so that both meet the same load. Position 1 is the first that has a state to read.
  std::vector<double> decode_rates(kDecodes);
  std::vector<double> kept(kDecodes);
  for (int i = 0; i < kDecodes; ++i) {
    const double shallow = model.Time(1, 1).step;
    decode_rates[i] = 1 / shallow;
    kept[i] = shallow / model.Time(kDepth, 1).step;
  }
  std::printf(
      "%s: prefill %.0f tokens/s, %.1f%% of it in DeltaNet; decode %.1f tokens/s, %.1f%% of that "
      "at depth %d\n",
      format.name, Median(prefill_rates), 100 * Median(shares), Median(decode_rates),
      100 * Median(kept), kDepth);
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  int threads = 0;
  const std::string_view count = argc > 1 ? argv[1] : "2";
  std::from_chars(count.begin(), count.end(), threads);
  const auto is_chosen = [&](int argument, std::string_view name) {
    return argc <= argument || name == argv[argument];
  };
  for (const weft::InstructionSet set : weft::SupportedInstructionSets()) {
    if (threads < 1) break;
    const auto backend = weft::OpenCpuBackend(set, threads);
    if (!is_chosen(2, backend->architecture())) continue;
    const auto is_wanted = [&](const weft::Format& format) { return is_chosen(3, format.name); };
    if (std::ranges::none_of(weft::kFormats, is_wanted)) break;
    std::printf("%s\n", backend->description().c_str());
    for (const weft::Format& format : weft::kFormats) {
      if (is_wanted(format)) weft::Report(*backend, format, threads);
    }
    return 0;
  }
  std::fprintf(stderr, "usage: hybrid_bench [THREADS [INSTRUCTION_SET [bf16|int8|int4]]]\n");
  return 2;
}
