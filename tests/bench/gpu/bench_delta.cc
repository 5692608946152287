// The part of Bench that times gated DeltaNet.
#include <algorithm>
#include <numeric>

#include "tests/bench/gpu/bench.h"
#include "tests/support/steps.h"

namespace weft {
namespace {

// Each sequence has a state of its own, and stores its end there.
Batch BatchWithStates(int sequences, int first_position, int tokens, int state_pages) {
  Batch batch;
  std::vector<int32_t> pages(state_pages);
  for (int sequence = 0; sequence < sequences; ++sequence) {
    AddSequence(batch, std::vector<int32_t>(tokens), first_position,
                std::vector<int32_t>(CeilDiv(first_position + tokens, kPageTokens)));
    std::iota(pages.begin(), pages.end(), sequence * state_pages);
    const int32_t state = AddState(batch, pages);
    batch.states.push_back({first_position == 0 ? kNone : state, {{{state, tokens}}}});
  }
  return batch;
}

}  // namespace

void Bench::Delta(const std::string& model, DeltaShape shape, int sequences, int tokens) {
  if (small_) {
    shape = {1, shape.value_heads / shape.key_heads, shape.key_size, shape.value_size};
    sequences = std::min(sequences, 2);
    tokens = std::min(tokens, Most());
  }
  const int rows = sequences * tokens;
  const int columns = shape.convolved() + shape.values();
  const auto layer = backend_->Load(
      DeltaWeights{shape,
                   random_.Floats(shape.convolved() * DeltaShape::kTaps, -1, 1),
                   random_.Floats(shape.value_heads, 0.02f, 0.4f),
                   random_.Floats(shape.value_heads, -1, 1),
                   {NormKind::kRms, 1e-6f, random_.Floats(shape.value_size, 0.5f, 1.5f)}});
  const auto qkvz = Noise(DType::kF16, rows, columns);
  const auto gates = Noise(DType::kF32, rows, 2 * shape.value_heads);
  const auto out = backend_->Allocate(DType::kF16, rows, shape.values());

  const double matrices = 1.0 * shape.key_size * shape.values();
  const double state_bytes = 4 * (matrices + (DeltaShape::kTaps - 1) * shape.convolved());
  const double row_bytes = 2.0 * (columns + shape.values());
  const int layers = CopiesOf(sequences * state_bytes + rows * row_bytes);
  const size_t page_bytes = 64 * shape.cell_bytes();
  PipelineShape pipeline{{rows, sequences, tokens + 1}, {}, 1};
  pipeline.state_pages = shape.StatePages(layers, page_bytes);
  const auto pages = backend_->CreatePageMemory(sequences * pipeline.state_pages, page_bytes);
  const auto run = [&](Step& step, int state_layer) {
    const auto view = [&](const auto& buffer) { return buffer->tensor().Rows(0, step.tokens()); };
    step.DeltaRule(*layer, *pages, state_layer, view(qkvz), view(gates), view(out));
  };
  const auto fill = [&](Step& step) {
    for (int state_layer = 0; state_layer < layers; ++state_layer) run(step, state_layer);
  };
  RunBatch(*backend_->CreatePipeline(pipeline, fill),
           BatchWithStates(sequences, 0, 1, pipeline.state_pages));

  const double seconds =
      Time(pipeline, BatchWithStates(sequences, 1, tokens, pipeline.state_pages), layers, run);
  Report(model + (tokens > 1 ? " prefill" : " decode") + " DeltaNet, " + std::to_string(sequences) +
             " x " + std::to_string(tokens),
         seconds, {2 * sequences * state_bytes + rows * row_bytes, 7 * matrices * rows});
}

}  // namespace weft
