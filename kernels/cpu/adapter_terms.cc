#include "kernels/cpu/adapter_terms.h"

#include <algorithm>
#include <span>

#include "kernels/adapter_groups.h"

namespace weft::cpu {
namespace {

constexpr int kBandRows = 24;
// The outputs of a task. At rank 16, their weights stay in the L1 cache for the band's next tile.
constexpr int kTaskOutputs = 384;

// A tile of the layer reads a whole panel's worth, even at the end of a row.
int64_t StrideFor(int outputs) { return RoundUp(outputs, kMostLanes) + 2 * kMostLanes; }

}  // namespace

AdapterTerms::AdapterTerms(Machine& machine, const ScratchNeeds& needs, int rows)
    : machine_(machine),
      reduced_(machine.allocator.Sparse(sizeof(float) * rows * AdapterWeights::kMostSiteRank,
                                        "adapters' products")),
      sums_(machine.allocator.Dense(sizeof(float) * rows * StrideFor(needs.site_outputs),
                                    "adapters' sums")) {
  rows_.reserve(rows);
  bands_.reserve(rows);
  addends_.reserve(rows);
}

void AdapterTerms::GroupRows(const Batch& batch) {
  rows_.clear();
  bands_.clear();
  if (batch.adapters.empty()) return;
  addends_.assign(batch.tokens.size(), nullptr);
  ForEachRowByAdapter(batch, [&](int row, const Adapter* adapter) {
    if (adapter == nullptr) return;
    rows_.push_back(row);
    if (bands_.empty() || bands_.back().adapter != adapter || bands_.back().count == kBandRows) {
      bands_.push_back({static_cast<const PackedAdapter*>(adapter), &rows_.back(), 0});
    }
    ++bands_.back().count;
  });
}

const float* const* AdapterTerms::Compute(const PackedLinear& layer, Tensor in) {
  if (bands_.empty() || layer.site() == kNone) return nullptr;
  WEFT_CHECK(in.rows == addends_.size());
  const int64_t stride = StrideFor(layer.matrix_outputs());
  int most_rank = 0;
  for (const Band& band : bands_) {
    const PackedAdapter::Site& site = band.adapter->at(layer.site());
    WEFT_CHECK(site.rank == 0 || site.down.depth == layer.inputs());
    most_rank = std::max(most_rank, site.rank);
    for (const int32_t row : std::span(band.rows, band.count)) {
      addends_[row] = site.rank == 0 ? nullptr : sums_.as<float>() + row * stride;
    }
  }
  if (most_rank == 0) return nullptr;

  const Kernels& kernels = machine_.kernels;
  const int columns = 2 * kernels.lanes;
  const auto for_each_part = [&](int parts, const auto& body) {
    machine_.pool.ForEach(static_cast<int>(bands_.size()) * parts, [&](int task, int /*thread*/) {
      const Band& band = bands_[task / parts];
      body(band, band.adapter->at(layer.site()), task % parts);
    });
  };
  for_each_part(CeilDiv(most_rank, columns), [&](const Band& band, const auto& site, int panel) {
    if (panel * columns >= site.rank) return;
    kernels.multiply_low_rank({site.down, site.rank, panel, panel + 1, 1, band.rows, band.count,
                               RowOf(in, 0), in.stride, reduced_.as<float>(), most_rank});
  });
  const int parts = CeilDiv(layer.matrix_outputs(), kTaskOutputs);
  for_each_part(parts, [&](const Band& band, const auto& site, int part) {
    for (const PackedAdapter::Term& term : site.terms) {
      // A panel belongs to the part that it starts in.
      const auto first_panel_of = [&](int index) {
        return CeilDiv(std::clamp(index * kTaskOutputs - term.first_output, 0, term.outputs),
                       columns);
      };
      kernels.multiply_low_rank({term.up, term.outputs, first_panel_of(part),
                                 first_panel_of(part + 1), term.scale, band.rows, band.count,
                                 reduced_.as<float>() + term.first_rank, most_rank,
                                 sums_.as<float>() + term.first_output, stride});
    }
  });
  return addends_.data();
}

}  // namespace weft::cpu
