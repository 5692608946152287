#include "kernels/cuda/adapters/adapted_linear.h"

#include <memory>

#include "kernels/adapter_groups.h"
#include "kernels/check.h"
#include "kernels/cuda/adapters/adapter.h"

namespace weft::cuda {

size_t CutIntoTiles(const Batch& batch, std::span<AdapterTile> tiles) {
  std::ranges::uninitialized_fill(tiles, AdapterTile{});
  size_t last = 0;
  const auto add = [&](int row, const Adapter* adapter) {
    const DeviceSite* sites =
        adapter ? static_cast<const DeviceAdapter*>(adapter)->sites() : nullptr;
    const int count = tiles[last].count;
    if (count == kAdapterTileRows || (count > 0 && tiles[last].sites != sites)) ++last;
    tiles[last].sites = sites;
    tiles[last].rows[tiles[last].count++] = row;
  };
  ForEachRowByAdapter(batch, add);
  for (int row = batch.cu_seqlens.back(); row < std::ssize(tiles); ++row) add(row, nullptr);
  return last + 1;
}

AdaptedLinear::AdaptedLinear(Context& context, int rows, int strips)
    : context_(context),
      arguments_(Memory::OnDevice(context, sizeof(float) * rows * strips * kStripColumns,
                                  "the sums that adapters add to")),
      reduced_(Memory::OnDevice(context, sizeof(float) * rows * AdapterWeights::kMostSiteRank,
                                "adapters' products")) {}

Epilogue AdaptedLinear::EpilogueFor(const PackedLinear& layer, int rows) const {
  const int columns = layer.matrix().strips * kStripColumns;
  WEFT_CHECK(!context_.ok() || sizeof(float) * rows * columns <= arguments_.bytes());
  return layer.ArgumentsInto({arguments_.as<void>(), DType::kF32, rows, columns, columns});
}

void AdaptedLinear::Finish(std::span<const AdapterTile> tiles, const PackedLinear& layer, Tensor in,
                           Tensor out, Combine combine) {
  WEFT_CHECK(layer.activation() != Activation::kSoftcap &&
             layer.activation() != Activation::kClampedGate);
  WEFT_CHECK(out.rows == in.rows && out.columns == layer.outputs());
  const AdapterParams params = {.tiles = tiles.data(),
                                .site = layer.site(),
                                .in = in,
                                .reduced = reduced_.as<float>(),
                                .arguments = EpilogueFor(layer, in.rows).out,
                                .epilogue = layer.EpilogueInto(out, combine)};
  context_.Launch(AdapterDownKernel(layer.dtype()),
                  {dim3(tiles.size(), kReducingBlocks), dim3(kAdapterThreads)}, params);
  context_.Launch(
      AdapterUpKernel(layer.dtype()),
      {dim3(tiles.size(), CeilDiv(out.columns, kAdapterThreads)), dim3(kAdapterThreads)}, params);
}

}  // namespace weft::cuda
