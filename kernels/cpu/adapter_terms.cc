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

  const Work work = {layer.site(), in, most_rank, stride};
  const int bands = static_cast<int>(bands_.size());
  const int reduce_parts = CeilDiv(most_rank, 2 * machine_.kernels.lanes);
  const int expand_parts = CeilDiv(layer.matrix_outputs(), kTaskOutputs);
  ThreadPool& pool = machine_.pool;
  // With enough bands to go round, no thread need wait for another between the two products.
  if (bands >= 2 * pool.threads()) {
    pool.ForEach(bands, [&](int band, int /*thread*/) {
      for (int part = 0; part < reduce_parts; ++part) Reduce(work, bands_[band], part);
      for (int part = 0; part < expand_parts; ++part) Expand(work, bands_[band], part);
    });
  } else {
    pool.ForEach(bands * reduce_parts, [&](int task, int /*thread*/) {
      Reduce(work, bands_[task / reduce_parts], task % reduce_parts);
    });
    pool.ForEach(bands * expand_parts, [&](int task, int /*thread*/) {
      Expand(work, bands_[task / expand_parts], task % expand_parts);
    });
  }
  return addends_.data();
}

void AdapterTerms::Reduce(const Work& work, const Band& band, int part) const {
  const PackedAdapter::Site& site = band.adapter->at(work.site);
  if (part * 2 * machine_.kernels.lanes >= site.rank) return;
  machine_.kernels.multiply_low_rank({site.down, site.rank, part, part + 1, 1, band.rows,
                                      band.count, RowOf(work.in, 0), work.in.stride,
                                      reduced_.as<float>(), work.reduced_stride});
}

void AdapterTerms::Expand(const Work& work, const Band& band, int part) const {
  for (const PackedAdapter::Term& term : band.adapter->at(work.site).terms) {
    // A panel belongs to the part that it starts in.
    const auto first_panel_of = [&](int index) {
      return CeilDiv(std::clamp(index * kTaskOutputs - term.first_output, 0, term.outputs),
                     term.up.columns);
    };
    machine_.kernels.multiply_low_rank({term.up, term.outputs, first_panel_of(part),
                                        first_panel_of(part + 1), term.scale, band.rows, band.count,
                                        reduced_.as<float>() + term.first_rank, work.reduced_stride,
                                        sums_.as<float>() + term.first_output, work.sums_stride});
  }
}

}  // namespace weft::cpu
