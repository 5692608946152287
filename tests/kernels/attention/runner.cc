#include "tests/kernels/attention/runner.h"

#include <algorithm>
#include <limits>

#include "tests/support/random.h"

namespace weft::attention_test {
namespace {

void AppendRows(const HostMatrix& from, int first, int count, HostMatrix& to) {
  to.values.insert(to.values.end(), from[first].data(), from[first + count].data());
  to.rows += count;
}

}  // namespace

// A problem's operands on the device.
class Runner::Layer {
 public:
  Layer(Backend& backend, const Problem& problem, int pages)
      : backend_(backend),
        problem_(problem),
        options_(problem.options),
        rotary_(backend.Load(problem.rotary)),
        cache_(backend.CreateKvCache({2, pages, problem.shape.kv_heads, problem.shape.head_size,
                                      problem.cache_dtype, problem.extras.int8_cache})) {
    options_.query_norm = Load(problem.extras.query_norm);
    options_.key_norm = Load(problem.extras.key_norm);
    options_.value_norm = Load(problem.extras.value_norm);
    if (const std::span<const float> sinks = problem.extras.sinks; !sinks.empty()) {
      sinks_ = backend.Allocate(DType::kF32, 1, problem.shape.query_heads);
      backend.Upload(sinks, sinks_->tensor());
      options_.sinks = sinks_.get();
    }
    const auto allocate = [&](int columns) {
      return backend.Allocate(backend.activation_dtype(), pages * kPageTokens, columns);
    };
    qkv_ = allocate(problem.qkv_columns());
    queries_ = allocate(problem.out_columns());
    out_ = allocate(problem.out_columns());
  }

  const Problem& problem() const { return problem_; }

  void Upload(HostMatrix qkv) {
    if (!options_.appends) {
      std::vector<float> queries;
      for (int row = 0; row < qkv.rows; ++row) {
        const std::span<float> query = qkv[row].first(problem_.out_columns());
        queries.insert(queries.end(), query.begin(), query.end());
        std::ranges::fill(query, 0.0f);
      }
      backend_.Upload(queries, queries_->tensor().Rows(0, qkv.rows));
    }
    backend_.Upload(qkv.values, qkv_->tensor().Rows(0, qkv.rows));
  }

  void Queue(Step& step) const {
    const auto attend = [&](const AttentionOptions& options, const Buffer& in) {
      step.Attention(options, *rotary_, *cache_, in.tensor().Rows(0, step.tokens()),
                     out_->tensor().Rows(0, step.tokens()));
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
  std::vector<std::unique_ptr<NormLayer>> norms_;
  std::unique_ptr<Buffer> sinks_;
  std::unique_ptr<Buffer> qkv_;
  std::unique_ptr<Buffer> queries_;
  std::unique_ptr<Buffer> out_;
};

Runner::Runner(Backend& backend, std::span<const Problem> layers, uint64_t seed) {
  int pages = 0;
  for (const HostMatrix& qkv : layers[0].sequences) pages += CeilDiv(qkv.rows, kPageTokens);
  const std::vector<int32_t> ids = Random(seed).Permutation(pages);
  auto next = ids.begin();
  for (const HostMatrix& qkv : layers[0].sequences) {
    page_tables_.emplace_back(next, next + CeilDiv(qkv.rows, kPageTokens));
    next += std::ssize(page_tables_.back());
  }

  const int tokens = pages * kPageTokens;
  PipelineShape shape{{tokens, pages, tokens}, {}, 64, {}};
  for (const Problem& problem : layers) {
    shape.attention.push_back(problem.shape);
    shape.windows.push_back(problem.options.window);
    HostMatrix nans(tokens, problem.qkv_columns());
    std::ranges::fill(nans.values, std::numeric_limits<float>::quiet_NaN());
    layers_.emplace_back(backend, problem, pages).Upload(std::move(nans));
  }
  pipeline_ = backend.CreatePipeline(shape, [this](Step& step) {
    for (const Layer& layer : layers_) layer.Queue(step);
  });

  Batch batch;
  for (const int32_t page : ids) {
    AddSequence(batch, std::vector<int32_t>(kPageTokens), 0, {&page, 1});
  }
  RunBatch(*pipeline_, batch);
}

Runner::Runner(Backend& backend, const Problem& problem, uint64_t seed)
    : Runner(backend, {&problem, 1}, seed) {}

Runner::~Runner() = default;

void Runner::Share(int sequence, int tokens) {
  std::copy_n(page_tables_[0].begin(), tokens / kPageTokens, page_tables_[sequence].begin());
  shared_[sequence] = tokens;
}

std::vector<HostMatrix> Runner::Run(const Schedule& schedule) {
  const size_t sequences = page_tables_.size();
  std::vector<HostMatrix> results;
  for (const Layer& layer : layers_) {
    results.insert(results.end(), sequences, HostMatrix(0, layer.problem().out_columns()));
  }
  const auto done = [&](size_t s) { return shared_[s] + results[s].rows; };
  for (const std::vector<int>& counts : schedule) {
    Batch batch;
    for (size_t s = 0; s < counts.size(); ++s) {
      if (counts[s] == 0) continue;
      AddSequence(batch, std::vector<int32_t>(counts[s]), done(s),
                  std::span(page_tables_[s]).first(CeilDiv(done(s) + counts[s], kPageTokens)));
    }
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
