#include "runtime/model/layers/ends.h"

#include <algorithm>

#include "runtime/model/pass.h"

namespace weft::layers {
namespace {

Stage Embedding(float gain) {
  return [=](const Pass& pass, Tensor residual) {
    pass.step().Embed(pass.embedding(), gain, residual);
  };
}

// Only the rows that are sampled go through the head, a few at a time.
Stage Head(Blueprint& model, const NormSpec& final_norm) {
  const Id norm = model.inventory.Add(final_norm);
  const Id normed = model.inventory.Add(ScratchSpec{"normed", model.config.hidden_size});
  const Id logits = model.inventory.Add(
      ScratchSpec{"logits", model.config.vocabulary, ScratchSpec::Kind::kLogits});
  return [=](const Pass& pass, Tensor residual) {
    Step& step = pass.step();
    const int most_rows = pass.AllRows(logits).rows;
    for (int first = 0; first < step.samples(); first += most_rows) {
      const int rows = std::min(most_rows, step.samples() - first);
      const Tensor in = pass.AllRows(normed).Rows(0, rows);
      const Tensor out = pass.AllRows(logits).Rows(0, rows);
      step.NormSampleRows(pass[norm], residual, first, in);
      step.Linear(pass.head(), in, out, Combine::kStore);
      step.Sample(out, first);
    }
  };
}

}  // namespace

void AddEnds(Blueprint& model, const TablesSpec& tables, const NormSpec& final_norm) {
  model.inventory.tables = tables;
  model.stages.insert(model.stages.begin(), Embedding(tables.embedding_gain));
  model.stages.push_back(Head(model, final_norm));
}

}  // namespace weft::layers
