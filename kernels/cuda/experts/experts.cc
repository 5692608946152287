#include "kernels/cuda/experts/experts.h"

#include <algorithm>
#include <set>

#include "kernels/check.h"
#include "kernels/cuda/matmul/plans.h"

namespace weft::cuda {
namespace {

MatmulPlan PlanOn(const DeviceInfo& device, int tile, const PackedLinear& layer, int rows) {
  const MatmulPlan split{tile, /*split=*/true};
  const bool pays =
      CanRun(device, split, layer.matrix()) && !FillsChip(device, tile, layer.matrix(), rows);
  return pays ? split : MatmulPlan{tile};
}

int RunsOf(int tile, const PackedExperts& layer, int rows) {
  return static_cast<int>(GridOf({tile}, layer.up().matrix(), rows).x);
}

int StoredInputs(const PackedLinear& layer) {
  return layer.ordered_rows() > 0 ? layer.ordered_rows() : layer.inputs();
}

size_t BytesOf(DType dtype, int rows, int columns) {
  return SizeOf(dtype) * rows * RoundUp(columns, kVectorInputs);
}

Tensor TensorIn(const Memory& room, DType dtype, int rows, int columns) {
  WEFT_CHECK(BytesOf(dtype, rows, columns) <= room.bytes());
  return {room.as<void>(), dtype, rows, columns, RoundUp(columns, kVectorInputs)};
}

void Grow(size_t& size, size_t needed) { size = std::max(size, needed); }

}  // namespace

std::vector<int> ExpertTiles(const DeviceInfo& device, const PackedExperts& layer, int rows) {
  const PackedMatrix& up = layer.up().matrix();
  const PackedMatrix& down = layer.down().matrix();
  const Coding coding = HasAllTiles(up.coding) ? down.coding : up.coding;
  // Even if all rows choose one expert, it is then read once.
  if (rows <= kMostMemoryBoundRows) return {SmallestTile(coding, rows)};

  const int mean_rows = CeilDiv(rows * up.chosen, up.experts);
  std::vector<int> tiles;
  int usual = -1;
  for (int tile = 0; tile < kTileCount; ++tile) {
    if (!Suits(tile, coding, std::max(mean_rows, kMostMemoryBoundRows + 1)) ||
        !CanRun(device, {tile}, up) || !CanRun(device, {tile}, down)) {
      continue;
    }
    tiles.push_back(tile);
    // The default is the smallest that holds the rows of an expert with twice its share.
    const bool has_found = usual >= 0 && kTiles[usual].tokens >= 2 * mean_rows;
    if (!has_found && kTiles[tile].kind == TileKind::kMma) usual = tile;
  }
  std::ranges::stable_partition(tiles, [&](int tile) { return tile == usual; });
  return tiles;
}

void ExpertScratchSize::Include(const DeviceInfo& device, const PackedExperts& layer,
                                int most_rows) {
  // A tile that wins for some rows also serves fewer.
  std::set<int> tiles;
  for (int rows = most_rows; rows > 0; --rows) {
    for (const int tile : ExpertTiles(device, layer, rows)) tiles.insert(tile);
    for (const int tile : tiles) Include(device, tile, layer, rows);
  }
}

void ExpertScratchSize::Include(const DeviceInfo& device, int tile, const PackedExperts& layer,
                                int rows) {
  const PackedLinear& up = layer.up();
  const PackedLinear& down = layer.down();
  const int count = rows * layer.routing().chosen;
  Grow(picks, count);
  Grow(runs, RunsOf(tile, layer, rows));
  Grow(outer_bytes, BytesOf(up.dtype(), count, StoredInputs(up)));
  Grow(outer_bytes, BytesOf(DType::kF32, count, down.outputs()));
  Grow(inner_bytes, BytesOf(up.dtype(), count, up.outputs()));
  Grow(reordered_bytes, BytesOf(up.dtype(), count, down.ordered_rows()));
  for (const PackedLinear* one : {&up, &down}) {
    matmul.IncludePieces(PlanOn(device, tile, *one, rows), one->matrix(), rows);
  }
}

Experts::Experts(Context& context, const ExpertScratchSize& size)
    : context_(context),
      matmul_(context, size.matmul),
      counts_(Memory::Zeroed(context, sizeof(RouteCounts), "routing")),
      starts_(Memory::OnDevice(context, Routing::kMostExperts * sizeof(int32_t), "routing")),
      picks_(Memory::OnDevice(context, size.picks * sizeof(Pick), "routing")),
      runs_(Memory::OnDevice(context, size.runs * sizeof(RowRun), "routing")),
      outer_(Memory::OnDevice(context, size.outer_bytes, "the experts' rows")),
      inner_(Memory::OnDevice(context, size.inner_bytes, "the experts' rows")),
      reordered_(Memory::OnDevice(context, size.reordered_bytes, "the experts' rows")) {}

void Experts::Run(int tile, const PackedExperts& layer, const ExpertOperands& operands) {
  const auto& [logits, in, out, combine, real_rows] = operands;
  const PackedLinear& up = layer.up();
  const PackedLinear& down = layer.down();
  const int rows = in.rows;
  WEFT_CHECK(logits.dtype == DType::kF32 && logits.rows == rows &&
             logits.columns == layer.routing().experts);
  WEFT_CHECK(in.dtype == up.dtype() && in.columns == up.inputs() && in.stride % kVectorInputs == 0);
  WEFT_CHECK(out.dtype == DType::kF32 && out.rows == rows && out.columns == down.outputs());
  WEFT_CHECK(combine != Combine::kMultiply);
  if (!context_.ok() || rows == 0) return;
  const Grouping grouping{layer.routing().chosen, picks_.as<Pick>(), starts_.as<int32_t>()};
  const int picks = rows * grouping.chosen;
  const int run_count = RunsOf(tile, layer, rows);
  WEFT_CHECK(picks * sizeof(Pick) <= picks_.bytes() && run_count * sizeof(RowRun) <= runs_.bytes());
  const Tensor inner = TensorIn(inner_, in.dtype, picks, up.outputs());
  const Tensor results = TensorIn(outer_, DType::kF32, picks, down.outputs());
  const auto multiply = [&](const PackedLinear& by, Tensor from, Tensor to) {
    matmul_.RunRouted(PlanOn(context_.device(), tile, by, rows), by, rows, runs_.as<RowRun>(), from,
                      to);
  };

  context_.Launch(RouteKernel(), {dim3(rows), dim3(kRouteThreads)},
                  {layer.routing(), logits, real_rows, counts_.as<RouteCounts>(), grouping,
                   runs_.as<RowRun>(), run_count, kTiles[tile].tokens});
  multiply(up, Spread(up, {grouping, in}, picks, outer_), inner);
  multiply(down,
           down.ordered_rows() > 0
               ? Spread(down, {grouping, inner, /*is_grouped=*/true}, picks, reordered_)
               : inner,
           results);
  context_.Launch(CollectKernel(),
                  {dim3(rows, CeilDiv(out.columns, kRowThreads)), dim3(kRowThreads)},
                  {grouping, results, combine == Combine::kAdd, out});
}

Tensor Experts::Spread(const PackedLinear& layer, SpreadParams params, int picks,
                       const Memory& room) {
  params.order = layer.input_order();
  params.out = TensorIn(room, layer.dtype(), picks, StoredInputs(layer));
  context_.Launch(SpreadKernel(), {dim3(picks), dim3(kRowThreads)}, params);
  return params.out;
}

}  // namespace weft::cuda
