#include "kernels/cpu/adapter.h"

#include <algorithm>
#include <memory>
#include <span>
#include <utility>

#include "kernels/check.h"
#include "kernels/half.h"

namespace weft::cpu {
namespace {

// Lays matrices end to end, as simd/low_rank.h reads them. With no memory, it only counts bytes.
class PanelWriter {
 public:
  PanelWriter(std::byte* memory, DType dtype, int columns)
      : memory_(memory), dtype_(dtype), columns_(columns) {}

  size_t bytes() const { return bytes_; }

  Panels Append(std::span<const float> values, int outputs, int inputs) {
    WEFT_CHECK(values.size() == static_cast<size_t>(outputs) * inputs);
    Panels panels = {.panel_bytes = SizeOf(dtype_) * inputs * columns_,
                     .columns = columns_,
                     .depth = inputs,
                     .dtype = dtype_};
    const size_t start = bytes_;
    const size_t padded_outputs = RoundUp(outputs, columns_ / 2);
    bytes_ += SizeOf(dtype_) * inputs * padded_outputs;
    if (memory_ == nullptr) return panels;
    panels.data = memory_ + start;
    for (size_t output = 0; output < outputs; ++output) {
      std::byte* panel = memory_ + start + output / columns_ * panels.panel_bytes;
      const size_t column = output % columns_;
      const size_t width = std::min<size_t>(columns_, padded_outputs - (output - column));
      for (size_t k = 0; k < inputs; ++k) {
        StoreFloat(values[output * inputs + k], panel, dtype_, k * width + column);
      }
    }
    return panels;
  }

 private:
  std::byte* memory_;
  DType dtype_;
  int columns_;
  size_t bytes_ = 0;
};

PackedAdapter::Site PackSite(std::span<const LowRankTerm> terms, PanelWriter& writer) {
  PackedAdapter::Site site;
  if (terms.empty()) return site;
  std::vector<float> down;
  for (const LowRankTerm& term : terms) {
    down.insert(down.end(), term.down.begin(), term.down.end());
    site.rank += term.rank;
  }
  WEFT_CHECK(site.rank > 0 && site.rank <= AdapterWeights::kMostSiteRank);
  site.down = writer.Append(down, site.rank, static_cast<int>(down.size()) / site.rank);
  for (int rank = 0, output = 0; const LowRankTerm& term : terms) {
    site.terms.push_back(
        {writer.Append(term.up, term.outputs, term.rank), rank, output, term.outputs, term.scale});
    rank += term.rank;
    output += term.outputs;
  }
  return site;
}

}  // namespace

LoadedAdapter PackedAdapter::Load(const AdapterWeights& weights, const Kernels& kernels) {
  PanelWriter counter(nullptr, weights.dtype, 2 * kernels.lanes);
  for (const auto& terms : weights.sites) PackSite(terms, counter);

  auto adapter = std::make_unique<PackedAdapter>();
  Allocator allocator;
  adapter->memory_ = allocator.Dense(counter.bytes(), "an adapter");
  if (allocator.failure()) return {.failure = *allocator.failure()};
  PanelWriter writer(adapter->memory_.as<std::byte>(), weights.dtype, 2 * kernels.lanes);
  for (const auto& terms : weights.sites) adapter->sites_.push_back(PackSite(terms, writer));
  return {std::move(adapter)};
}

}  // namespace weft::cpu
