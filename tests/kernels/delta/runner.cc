#include "tests/kernels/delta/runner.h"

#include <algorithm>

#include "tests/kernels/compare.h"
#include "tests/support/random.h"

namespace weft::delta_test {
namespace {

constexpr int kContext = 1024;

void AppendRows(const HostMatrix& from, const Chunk& chunk, HostMatrix& to) {
  const HostMatrix rows = RowsOf(from, chunk.first_row, chunk.rows);
  to.values.insert(to.values.end(), rows.values.begin(), rows.values.end());
  to.rows += rows.rows;
  to.columns = rows.columns;
}

HostMatrix Nans(int rows, int columns) {
  HostMatrix nans(rows, columns);
  std::ranges::fill(nans.values, kNan);
  return nans;
}

}  // namespace

Problem RandomProblem(const DeltaShape& shape, DType dtype, std::span<const int> lengths,
                      uint64_t seed) {
  Random random(seed);
  Problem problem{{shape,
                   random.Floats(shape.convolved() * DeltaShape::kTaps, -1, 1),
                   random.Floats(shape.value_heads, 0.02, 0.4),
                   random.Floats(shape.value_heads, -1, 1),
                   {NormKind::kRms, 1e-6, random.Floats(shape.value_size, -2, 2)}}};
  for (const int rows : lengths) {
    problem.sequences.push_back({random.Values(rows, shape.convolved() + shape.values(), dtype, 2),
                                 random.Values(rows, 2 * shape.value_heads, DType::kF32, 2)});
  }
  return problem;
}

Chunk InPlace(int sequence, int first_row, int rows) {
  return {sequence, first_row, rows, first_row == 0 ? kNone : sequence, {{{sequence, rows}}}};
}

Runner::Runner(Backend& backend, std::span<const Problem> layers, int page_cells)
    : backend_(backend), problems_(layers) {
  const DeltaShape& shape = layers[0].weights.shape;
  for (const Problem& problem : layers) layers_.push_back(backend.Load(problem.weights));
  const size_t page_bytes = page_cells * shape.cell_bytes() + Placement::kAlignment;
  PipelineShape pipeline{{kMostRows, kStates, kContext}, {}, 64};
  pipeline.state_pages = shape.StatePages(static_cast<int>(layers.size()), page_bytes);
  pages_ = Random(page_cells).Permutation(kStates * pipeline.state_pages);
  memory_ = backend.CreatePageMemory(static_cast<int>(pages_.size()), page_bytes);

  const int columns = shape.convolved() + shape.values();
  qkvz_ = ToDevice(backend, backend.activation_dtype(), Nans(kMostRows, columns));
  gates_ = ToDevice(backend, DType::kF32, Nans(kMostRows, 2 * shape.value_heads));
  out_ = backend.Allocate(backend.activation_dtype(), kMostRows, shape.values());
  pipeline_ = backend.CreatePipeline(pipeline, [this](Step& step) {
    const auto rows = [&](const Buffer& buffer) { return buffer.tensor().Rows(0, step.tokens()); };
    step.DeltaRule(*layers_[layer_], *memory_, layer_, rows(*qkvz_), rows(*gates_), rows(*out_));
  });

  constexpr int kHistory = DeltaShape::kTaps - 1;
  std::vector<Chunk> chunks(kStates);
  for (int state = 0; state < kStates; ++state) chunks[state] = InPlace(state, 0, kHistory);
  const Sequence poison{Nans(kStates * kHistory, columns),
                        Nans(kStates * kHistory, 2 * shape.value_heads)};
  for (int layer = 0; layer < std::ssize(layers); ++layer) RunRows(chunks, poison, layer);
}

std::span<const int32_t> Runner::PagesOf(int state) const {
  const size_t count = pages_.size() / kStates;
  return std::span(pages_).subspan(state * count, count);
}

std::vector<HostMatrix> Runner::Run(const std::vector<Chunk>& chunks, int layer) {
  Sequence rows;
  for (const Chunk& chunk : chunks) {
    const Sequence& sequence = problems_[layer].sequences[chunk.sequence];
    AppendRows(sequence.qkvz, chunk, rows.qkvz);
    AppendRows(sequence.gates, chunk, rows.gates);
  }
  const HostMatrix out = RunRows(chunks, rows, layer);
  std::vector<HostMatrix> results;
  int row = 0;
  for (const Chunk& chunk : chunks) {
    results.push_back(RowsOf(out, row, chunk.rows));
    row += chunk.rows;
  }
  return results;
}

HostMatrix Runner::RunRows(const std::vector<Chunk>& chunks, const Sequence& rows, int layer) {
  Batch batch;
  // A state is listed each time it is used, so equal states need not have equal names.
  const auto name = [&](int32_t state) {
    return state == kNone ? kNone : AddState(batch, PagesOf(state));
  };
  for (const Chunk& chunk : chunks) {
    AddSequence(batch, std::vector<int32_t>(chunk.rows), chunk.first_row,
                std::vector<int32_t>(CeilDiv(chunk.first_row + chunk.rows, kPageTokens)));
    StateUse& use = batch.states.emplace_back(StateUse{name(chunk.from), chunk.stores});
    for (StateUse::Store& store : use.stores) store.state = name(store.state);
  }
  backend_.Upload(rows.qkvz.values, qkvz_->tensor().Rows(0, rows.qkvz.rows));
  backend_.Upload(rows.gates.values, gates_->tensor().Rows(0, rows.gates.rows));
  layer_ = layer;
  RunBatch(*pipeline_, batch);
  return ToHost(backend_, out_->tensor().Rows(0, rows.qkvz.rows));
}

}  // namespace weft::delta_test
