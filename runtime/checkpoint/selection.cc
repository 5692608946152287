#include "runtime/checkpoint/selection.h"

#include <cstddef>
#include <utility>
#include <variant>

#include "runtime/checkpoint/huge_pages.h"
#include "runtime/checkpoint/joining.h"

namespace weft {
namespace {

// `values` is [slabs, outputs, anything], or empty.
template <typename T>
void SelectIn(const Selection& selection, int outputs, size_t slabs, std::vector<T>& values) {
  const size_t length = values.size() / slabs / outputs;
  const size_t run_length = length * (outputs / selection.runs);
  std::vector<T> kept = ReservedOnHugePages<T>(slabs * selection.OutputsFrom(outputs) * length);
  for (size_t slab = 0; slab < slabs; ++slab) {
    for (const auto [first, count] : selection.fields) {
      const T* start = values.data() + (slab * outputs + first) * length;
      for (int run = 0; run < selection.runs; ++run) {
        const T* field = start + run * run_length;
        kept.insert(kept.end(), field, field + count * length);
      }
    }
  }
  values = std::move(kept);
}

}  // namespace

int Selection::OutputsFrom(int all) const {
  int outputs = 0;
  for (const Field& field : fields) outputs += runs * field.count;
  return runs == 0 ? all : outputs;
}

void SelectRows(const Selection& selection, int outputs, std::vector<float>& values) {
  if (selection.runs > 0) SelectIn(selection, outputs, 1, values);
}

void Select(const Selection& selection, LinearWeights& weights) {
  if (selection.runs == 0) return;
  const int outputs = OutputsOf(weights.matrix);
  const auto rows = [&](auto& values) { SelectIn(selection, outputs, 1, values); };
  const auto columns = [&](auto& values) {
    SelectIn(selection, outputs, values.size() / outputs, values);
  };
  if (auto* integers = std::get_if<QuantizedMatrix>(&weights.matrix)) {
    columns(integers->codes);
    columns(integers->zeros);
    columns(integers->scales);
  } else if (auto* minifloats = std::get_if<MinifloatMatrix>(&weights.matrix)) {
    rows(minifloats->codes);
    rows(minifloats->scales);
    rows(minifloats->output_scales);
  } else if (auto* blocks = std::get_if<BlockMatrix>(&weights.matrix)) {
    rows(blocks->blocks);
  } else {
    rows(std::get<DenseMatrix>(weights.matrix).values);
  }
  rows(weights.bias);
  std::visit([&](auto& matrix) { matrix.outputs = selection.OutputsFrom(outputs); },
             weights.matrix);
}

}  // namespace weft
