#include "kernels/cpu/batch_check.h"

#include "kernels/check.h"
#include "kernels/state_check.h"

namespace weft::cpu {

void CheckBatch(const Batch& batch, const PipelineShape& shape) {
  const BatchLimits& limits = shape.limits;
  WEFT_CHECK(batch.tokens.size() <= limits.tokens && batch.samples.size() <= limits.tokens);
  WEFT_CHECK(batch.sequences() <= limits.sequences);
  WEFT_CHECK(batch.positions.size() == batch.tokens.size());
  WEFT_CHECK(batch.cu_seqlens.back() == batch.tokens.size());

  const int runs = batch.sequences() * batch.tables;
  WEFT_CHECK(batch.tables == shape.tables.size());
  WEFT_CHECK(batch.cu_pages.size() == runs + 1 && batch.cu_pages.back() == batch.pages.size());
  WEFT_CHECK(batch.first_pages.empty() || batch.first_pages.size() == runs);
  WEFT_CHECK(shape.state_pages == 0 || batch.states.size() == batch.sequences());
  WEFT_CHECK(batch.adapters.empty() ||
             (shape.takes_adapters && batch.adapters.size() == batch.sequences()));

  for (int s = 0; s < batch.sequences(); ++s) {
    WEFT_CHECK(batch.cu_seqlens[s] < batch.cu_seqlens[s + 1]);
    const int start = batch.positions[batch.cu_seqlens[s]];
    const int length = batch.positions[batch.cu_seqlens[s + 1] - 1] + 1;
    WEFT_CHECK(length <= limits.context);
    for (int table = 0; table < batch.tables; ++table) {
      const PageRun run = batch.PagesOf(s, table);
      WEFT_CHECK(run.first >= 0 && run.first * kPageTokens <= FirstKey(start, shape.tables[table]));
      WEFT_CHECK(CeilDiv(length, kPageTokens) <= run.first + run.pages.size());
    }
    if (shape.state_pages > 0) CheckStates(batch, s, shape.state_pages);
  }
}

}  // namespace weft::cpu
