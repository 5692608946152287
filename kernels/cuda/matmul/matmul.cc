#include "kernels/cuda/matmul/matmul.h"

#include <algorithm>

#include "kernels/check.h"
#include "kernels/cuda/matmul/kernels.h"
#include "kernels/cuda/matmul/tiles.h"

namespace weft::cuda {
namespace {

dim3 GridOf(MatmulPlan plan, const PackedMatrix& matrix, int rows) {
  const Tile tile = TilesFor(matrix.bits)[plan.tile];
  return {static_cast<unsigned>(CeilDiv(rows, tile.tokens())),
          static_cast<unsigned>(CeilDiv(matrix.strips, tile.strips())),
          static_cast<unsigned>(plan.split ? matrix.pieces() : 1)};
}

}  // namespace

MatmulPlan PlanMatmul(const DeviceInfo& device, const PackedMatrix& matrix, int rows) {
  const auto tiles = TilesFor(matrix.bits);
  const auto fills_chip = [&](int tile) {
    const dim3 grid = GridOf({tile, false}, matrix, rows);
    return 8 * grid.x * grid.y >= 7 * device.multiprocessors;
  };
  int tile = 0;
  while (tile < 2 && tiles[tile].tokens() < rows) ++tile;
  while (tile + 1 < kTileCount && tiles[tile].tokens() < rows && fills_chip(tile + 1) &&
         Suits({tile + 1, false}, matrix)) {
    ++tile;
  }
  return {tile, matrix.pieces() > 1 && !fills_chip(tile)};
}

bool Suits(MatmulPlan plan, const PackedMatrix& matrix) {
  return TilesFor(matrix.bits)[plan.tile].walks || matrix.pieces() == 1;
}

std::string Describe(const PackedLinear& layer, MatmulPlan plan) {
  const int bits = layer.matrix().bits;
  const Tile tile = TilesFor(bits)[plan.tile];
  return (bits == kDenseBits ? "dense " : std::to_string(bits) + "-bit ") +
         std::string(NameOf(layer.dtype())) + " matmul (" + std::to_string(tile.tokens()) + " x " +
         std::to_string(tile.strips() * kStripColumns) +
         (plan.split ? " tiles, split)" : " tiles)");
}

void MatmulScratchSize::Include(const DeviceInfo& device, const PackedLinear& layer,
                                int most_rows) {
  for (int rows = 1; rows <= most_rows; ++rows) {
    Include(PlanMatmul(device, layer.matrix(), rows), layer, rows);
  }
}

void MatmulScratchSize::Include(MatmulPlan plan, const PackedLinear& layer, int rows) {
  gathered_bytes = std::max(gathered_bytes, SizeOf(layer.dtype()) * rows * layer.ordered_rows());
  if (!plan.split) return;
  const Tile tile = TilesFor(layer.matrix().bits)[plan.tile];
  const dim3 grid = GridOf(plan, layer.matrix(), rows);
  const size_t tile_bytes = sizeof(float) * tile.tokens() * tile.strips() * kStripColumns;
  piece_sum_bytes = std::max(piece_sum_bytes, tile_bytes * grid.x * grid.y * grid.z);
  arrival_bytes = std::max(arrival_bytes, sizeof(uint32_t) * grid.x * grid.y);
}

Matmul::Matmul(Context& context, const MatmulScratchSize& size)
    : context_(context),
      piece_sums_(Memory::OnDevice(context, size.piece_sum_bytes, "partial sums")),
      arrivals_(Memory::Zeroed(context, size.arrival_bytes, "partial sums")),
      gathered_(Memory::OnDevice(context, size.gathered_bytes, "reordered inputs")) {}

void Matmul::Run(const PackedLinear& layer, Tensor in, Tensor out, Combine combine) {
  Run(PlanMatmul(context_.device(), layer.matrix(), in.rows), layer, in, out, combine);
}

void Matmul::Run(MatmulPlan plan, const PackedLinear& layer, Tensor in, Tensor out,
                 Combine combine) {
  const PackedMatrix& matrix = layer.matrix();
  WEFT_CHECK(in.dtype == layer.dtype() && in.columns == layer.inputs() && in.stride % 8 == 0);
  WEFT_CHECK(out.dtype == layer.dtype() || out.dtype == DType::kF32);
  WEFT_CHECK(out.rows == in.rows && out.columns == layer.outputs());
  WEFT_CHECK(Suits(plan, matrix));
  if (!context_.ok() || in.rows == 0) return;
  MatmulScratchSize needed;
  needed.Include(plan, layer, in.rows);
  WEFT_CHECK(needed.piece_sum_bytes <= piece_sums_.bytes() &&
             needed.arrival_bytes <= arrivals_.bytes() &&
             needed.gathered_bytes <= gathered_.bytes());

  const Tile tile = TilesFor(matrix.bits)[plan.tile];
  const auto select = layer.dtype() == DType::kF16 ? F16MatmulKernel : BF16MatmulKernel;
  context_.Launch(select(matrix.bits, plan.tile),
                  {.grid = GridOf(plan, matrix, in.rows),
                   .block = dim3(tile.threads()),
                   .shared_bytes = static_cast<size_t>(tile.shared_bytes(matrix.bits))},
                  {.matrix = matrix,
                   .in = layer.ordered_rows() > 0 ? Gather(layer, in) : in,
                   .epilogue = {layer.bias(), layer.activation(), combine, out},
                   .piece_sums = piece_sums_.as<float>(),
                   .arrivals = arrivals_.as<uint32_t>()});
}

Tensor Matmul::Gather(const PackedLinear& layer, Tensor in) {
  const int columns = layer.ordered_rows();
  const Tensor out{gathered_.as<void>(), in.dtype, in.rows, columns, columns};
  context_.Launch(GatherKernel(),
                  {dim3(in.rows, CeilDiv(columns / 2, kGatherThreads)), dim3(kGatherThreads)},
                  {in, layer.input_order(), out});
  return out;
}

void Embed(Context& context, const PackedLinear& table, const DeviceBatch& batch, Tensor out) {
  WEFT_CHECK(table.ordered_rows() == 0 && table.activation() != Activation::kSiluGate);
  WEFT_CHECK(out.dtype == DType::kF32 && out.columns == table.inputs());
  if (out.rows == 0) return;
  context.Launch(EmbedKernel(),
                 {dim3(out.rows, CeilDiv(out.columns, kEmbedThreads)), dim3(kEmbedThreads)},
                 {table.matrix(), table.dtype(), batch.tokens, batch.last_sampled, out});
}

}  // namespace weft::cuda
