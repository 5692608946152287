#include "tests/support/steps.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace weft {
namespace {

void AddTable(Batch& batch, std::span<const int32_t> pages) {
  batch.pages.insert(batch.pages.end(), pages.begin(), pages.end());
  batch.cu_pages.push_back(static_cast<int32_t>(batch.pages.size()));
}

}  // namespace

std::unique_ptr<Buffer> ToDevice(Backend& backend, DType dtype, const HostMatrix& matrix) {
  std::unique_ptr<Buffer> buffer = backend.Allocate(dtype, matrix.rows, matrix.columns);
  backend.Upload(matrix.values, buffer->tensor());
  return buffer;
}

HostMatrix ToHost(Backend& backend, Tensor tensor) {
  HostMatrix matrix(tensor.rows, tensor.columns);
  backend.Download(tensor, matrix.values);
  return matrix;
}

void AddSequence(Batch& batch, std::span<const int32_t> tokens, int first_position,
                 std::span<const int32_t> pages) {
  for (const int32_t token : tokens) {
    batch.tokens.push_back(token);
    batch.positions.push_back(first_position++);
  }
  batch.cu_seqlens.push_back(static_cast<int32_t>(batch.tokens.size()));
  AddTable(batch, pages);
}

void AddSequenceWithTables(Batch& batch, std::span<const int32_t> tokens, int first_position,
                           std::span<const PageRun> tables) {
  batch.tables = static_cast<int>(tables.size());
  batch.first_pages.resize(batch.cu_pages.size() - 1);
  AddSequence(batch, tokens, first_position, tables[0].pages);
  for (const PageRun& run : tables.subspan(1)) AddTable(batch, run.pages);
  for (const PageRun& run : tables) batch.first_pages.push_back(run.first);
}

int32_t AddState(Batch& batch, std::span<const int32_t> pages) {
  const auto state = static_cast<int32_t>(batch.state_pages.size());
  batch.state_pages.insert(batch.state_pages.end(), pages.begin(), pages.end());
  return state;
}

Batch BatchOfRows(int rows) {
  std::vector<int32_t> pages(CeilDiv(rows, kPageTokens));
  std::iota(pages.begin(), pages.end(), 0);
  Batch batch;
  AddSequence(batch, std::vector<int32_t>(rows), 0, pages);
  return batch;
}

PipelineShape ShapeFor(const Batch& batch, std::vector<AttentionShape> attention, int vocabulary) {
  BatchLimits limits{
      .tokens = static_cast<int>(batch.tokens.size()),
      .sequences = batch.sequences(),
      .context = std::max<int>(std::ranges::max(batch.positions) + 1, batch.history.size())};
  for (const SampleRow& row : batch.samples) {
    limits.sequences = std::max(limits.sequences, row.slot + 1);
  }
  return {limits, std::move(attention), vocabulary, {0}, std::vector<int>(batch.tables)};
}

std::vector<SampleResult> RunBatch(Pipeline& pipeline, const Batch& batch) {
  pipeline.Submit(batch);
  const auto results = pipeline.Wait();
  if (!results) return {};
  return {results->begin(), results->end()};
}

std::vector<SampleResult> RunStep(Backend& backend, const Batch& batch, ForwardPass pass) {
  backend.Check(ShapeFor(batch));
  return RunBatch(*backend.CreatePipeline(ShapeFor(batch), std::move(pass)), batch);
}

}  // namespace weft
