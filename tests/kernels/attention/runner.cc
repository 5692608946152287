#include "tests/kernels/attention/runner.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "tests/support/random.h"

namespace weft::attention_test {
namespace {

void AppendRows(const HostMatrix& from, int first, int count, HostMatrix& to) {
  to.values.insert(to.values.end(), from[first].data(), from[first + count].data());
  to.rows += count;
}

HostMatrix ColumnsOf(const HostMatrix& from, int first, int count) {
  HostMatrix columns(from.rows, count);
  for (int row = 0; row < from.rows; ++row) {
    std::ranges::copy(from[row].subspan(first, count), columns[row].begin());
  }
  return columns;
}

PageTables TablesFor(std::span<const Problem> layers, Paging paging, uint64_t seed) {
  std::vector<int> windows = {paging == Paging::kKept ? 0 : layers[0].options.window};
  for (const Problem& problem : layers) {
    const int window = problem.options.window;
    if (paging == Paging::kPlaced && std::ranges::count(windows, window) == 0) {
      windows.push_back(window);
    }
  }
  std::vector<int> lengths;
  for (const HostMatrix& qkv : layers[0].sequences) lengths.push_back(qkv.rows);
  return {std::move(windows), lengths, seed};
}

// No cache stores a NaN as a value, but another one's bytes may look like one. This layer takes at
// least `page_bytes` of a page, and its row leaves nearly all of them as the int8 code -1. Such
// bytes are a NaN in every type of float.
Problem Poison(size_t page_bytes) {
  Problem poison{{1, 1, 64}, {}, MakeRotaryTable(RotaryStyle::kHalves, 32, kPageTokens)};
  std::ranges::fill(poison.rotary.cos, 1.0f);
  std::ranges::fill(poison.rotary.sin, 0.0f);
  poison.extras.int8_cache = true;
  poison.shape.query_heads = poison.shape.kv_heads =
      static_cast<int>(CeilDiv(page_bytes, kPageTokens * poison.cache_shape().bytes_per_token()));
  return poison;
}

HostMatrix PoisonRows(int rows, int columns) {
  HostMatrix qkv(rows, columns);
  for (size_t i = 0; i < qkv.values.size(); ++i) {
    qkv.values[i] = i % KvCacheShape::kInt8Block == 0 ? -127 : -1;
  }
  return qkv;
}

// Writes every slot of every page, each page as a sequence of its own.
void FillPages(Pipeline& pipeline, int pages) {
  Batch batch;
  for (int32_t page = 0; page < pages; ++page) {
    AddSequence(batch, std::vector<int32_t>(kPageTokens), 0, {&page, 1});
  }
  RunBatch(pipeline, batch);
}

}  // namespace

int Problem::query_columns() const {
  if (!latent) return shape.query_heads * shape.head_size;
  return latent->shape.heads * (latent->shape.key_size + latent->shape.rotated);
}

int Problem::qkv_columns() const {
  return query_columns() + (latent ? latent->shape.latent + latent->shape.rotated
                                   : 2 * shape.kv_heads * shape.head_size);
}

int Problem::out_columns() const {
  return latent ? latent->shape.heads * latent->shape.value_size : query_columns();
}

KvCacheShape Problem::cache_shape() const {
  return {.layers = options.layer + 1,
          .kv_heads = latent ? 1 : shape.kv_heads,
          .head_size = latent ? latent->shape.latent : shape.head_size,
          .dtype = cache_dtype,
          .int8 = extras.int8_cache,
          .rotated = latent ? latent->shape.rotated : 0};
}

HostMatrix Problem::Reference(size_t sequence) const {
  const HostMatrix& qkv = sequences[sequence];
  if (!latent) return reference::Attention(shape, options, rotary, cache_dtype, qkv, 0, extras);
  return reference::LatentAttention(*latent, rotary, cache_dtype,
                                    ColumnsOf(qkv, 0, query_columns()),
                                    ColumnsOf(qkv, query_columns(), qkv.columns - query_columns()));
}

// A problem's operands on the device.
class Runner::Layer {
 public:
  Layer(Backend& backend, const Problem& problem, int pages, const Placement& placement)
      : backend_(backend),
        problem_(problem),
        options_(problem.options),
        rotary_(backend.Load(problem.rotary)) {
    KvCacheShape cache = problem.cache_shape();
    cache.pages = pages;
    cache.placement = placement;
    cache_ = backend.CreateKvCache(cache);
    if (problem.latent) latent_ = backend.Load(*problem.latent);
    options_.query_norm = Load(problem.extras.query_norm);
    options_.key_norm = Load(problem.extras.key_norm);
    options_.value_norm = Load(problem.extras.value_norm);
    if (const std::span<const float> sinks = problem.extras.sinks; !sinks.empty()) {
      sinks_ = backend.Allocate(DType::kF32, 1, problem.shape.query_heads);
      backend.Upload(sinks, sinks_->tensor());
      options_.sinks = sinks_.get();
    }
    const DType activations = backend.activation_dtype();
    const int rows = pages * kPageTokens;
    qkv_ = backend.Allocate(latent_ ? DType::kF32 : activations, rows, problem.qkv_columns());
    queries_ = backend.Allocate(activations, rows, problem.query_columns());
    out_ = backend.Allocate(activations, rows, problem.out_columns());
  }

  const Problem& problem() const { return problem_; }

  void Upload(HostMatrix qkv) {
    if (latent_ || !options_.appends) {
      std::vector<float> queries;
      for (int row = 0; row < qkv.rows; ++row) {
        const std::span<float> query = qkv[row].first(problem_.query_columns());
        queries.insert(queries.end(), query.begin(), query.end());
        std::ranges::fill(query, 0.0f);
      }
      backend_.Upload(queries, queries_->tensor().Rows(0, qkv.rows));
    }
    backend_.Upload(qkv.values, qkv_->tensor().Rows(0, qkv.rows));
  }

  void Queue(Step& step) const {
    const auto rows = [&](const Buffer& buffer) { return buffer.tensor().Rows(0, step.tokens()); };
    if (latent_) {
      const int first = problem_.query_columns();
      step.LatentAttention(*latent_, *rotary_, *cache_, options_.layer, rows(*queries_),
                           rows(*qkv_).Columns(first, problem_.qkv_columns() - first), rows(*out_));
      return;
    }
    const auto attend = [&](const AttentionOptions& options, const Buffer& in) {
      step.Attention(options, *rotary_, *cache_, rows(in), rows(*out_));
    };
    AttentionOptions options = options_;
    options.appends = true;
    attend(options, *qkv_);
    if (options_.appends) return;
    options.appends = false;
    options.key_norm = options.value_norm = nullptr;
    attend(options, *queries_);
  }

  HostMatrix Download(int rows) const { return ToHost(backend_, out_->tensor().Rows(0, rows)); }

 private:
  const NormLayer* Load(const NormWeights* weights) {
    return weights == nullptr ? nullptr : norms_.emplace_back(backend_.Load(*weights)).get();
  }

  Backend& backend_;
  const Problem& problem_;
  AttentionOptions options_;
  std::unique_ptr<Rotary> rotary_;
  std::unique_ptr<KvCache> cache_;
  std::unique_ptr<LatentLayer> latent_;
  std::vector<std::unique_ptr<NormLayer>> norms_;
  std::unique_ptr<Buffer> sinks_;
  std::unique_ptr<Buffer> qkv_;
  std::unique_ptr<Buffer> queries_;
  std::unique_ptr<Buffer> out_;
};

Runner::Runner(Backend& backend, std::span<const Problem> layers, uint64_t seed, Paging paging)
    : tables_(TablesFor(layers, paging, seed)) {
  const bool placed = paging == Paging::kPlaced;
  const std::vector<Placement> places =
      placed ? Place(backend, layers) : std::vector<Placement>(layers.size());
  const int pages = tables_.pages();
  const int tokens = pages * kPageTokens;
  PipelineShape shape{{tokens, pages, tokens}, {}, 64, {}, tables_.windows()};
  for (size_t i = 0; i < layers.size(); ++i) {
    if (!layers[i].latent) shape.attention.push_back(layers[i].shape);
    shape.windows.push_back(layers[i].options.window);
    layers_.emplace_back(backend, layers[i], pages, places[i]);
  }
  pipeline_ = backend.CreatePipeline(shape, [this](Step& step) {
    for (const Layer& layer : layers_) layer.Queue(step);
  });
  if (placed) return;

  for (Layer& layer : layers_) {
    HostMatrix nans(tokens, layer.problem().qkv_columns());
    std::ranges::fill(nans.values, std::numeric_limits<float>::quiet_NaN());
    layer.Upload(std::move(nans));
  }
  FillPages(*pipeline_, pages);
}

Runner::Runner(Backend& backend, const Problem& problem, uint64_t seed, Paging paging)
    : Runner(backend, {&problem, 1}, seed, paging) {}

Runner::~Runner() = default;

std::vector<Placement> Runner::Place(Backend& backend, std::span<const Problem> layers) {
  const std::vector<int>& windows = tables_.windows();
  // The first bytes of a page belong to no cache.
  std::vector<size_t> ends(windows.size(), Placement::kAlignment);
  std::vector<Placement> places;
  for (const Problem& problem : layers) {
    const auto table = std::ranges::find(windows, problem.options.window) - windows.begin();
    places.push_back({nullptr, ends[table], static_cast<int>(table)});
    ends[table] +=
        RoundUp(kPageTokens * problem.cache_shape().bytes_per_token(), Placement::kAlignment);
  }

  Problem poison = Poison(std::ranges::max(ends));
  poison.cache_dtype = layers[0].cache_dtype;
  const int pages = tables_.pages();
  const int tokens = pages * kPageTokens;
  memory_ = backend.CreatePageMemory(pages, kPageTokens * poison.cache_shape().bytes_per_token());
  Layer layer(backend, poison, pages, {memory_.get()});
  layer.Upload(PoisonRows(tokens, poison.qkv_columns()));
  FillPages(*backend.CreatePipeline({{tokens, pages, kPageTokens}, {poison.shape}, 64},
                                    [&](Step& step) { layer.Queue(step); }),
            pages);
  for (Placement& place : places) place.memory = memory_.get();
  return places;
}

void Runner::Share(int sequence, int tokens) {
  tables_.Share(sequence, tokens);
  shared_[sequence] = tokens;
}

std::vector<HostMatrix> Runner::Run(const Schedule& schedule) {
  const size_t sequences = layers_[0].problem().sequences.size();
  std::vector<HostMatrix> results;
  for (const Layer& layer : layers_) {
    results.insert(results.end(), sequences, HostMatrix(0, layer.problem().out_columns()));
  }
  const auto done = [&](size_t s) { return shared_[s] + results[s].rows; };
  for (const std::vector<int>& counts : schedule) {
    Batch batch;
    for (size_t s = 0; s < counts.size(); ++s) {
      if (counts[s] == 0) continue;
      AddSequenceWithTables(batch, std::vector<int32_t>(counts[s]), done(s),
                            tables_.Cover(s, done(s), done(s) + counts[s]));
    }
    if (tables_.windows() == std::vector{0}) batch.first_pages.clear();
    for (Layer& layer : layers_) {
      HostMatrix qkv(0, layer.problem().qkv_columns());
      for (size_t s = 0; s < counts.size(); ++s) {
        AppendRows(layer.problem().sequences[s], done(s), counts[s], qkv);
      }
      layer.Upload(std::move(qkv));
    }
    RunBatch(*pipeline_, batch);
    for (size_t i = 0; i < layers_.size(); ++i) {
      const HostMatrix out = layers_[i].Download(batch.cu_seqlens.back());
      int row = 0;
      for (size_t s = 0; s < counts.size(); row += counts[s++]) {
        AppendRows(out, row, counts[s], results[i * sequences + s]);
      }
    }
  }
  return results;
}

}  // namespace weft::attention_test
