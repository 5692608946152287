#include "kernels/cuda/matmul/matmul.h"

#include <algorithm>

#include "kernels/check.h"
#include "kernels/cuda/matmul/kernels.h"
#include "kernels/cuda/matmul/tiles.h"

namespace weft::cuda {
namespace {

constexpr int kTileColumns = kTileStrips * kStripColumns;
// Up to this tile, time goes to reading the weights.
constexpr int kLastMemoryBoundTile = 2;

dim3 GridOf(MatmulPlan plan, const PackedMatrix& matrix, int rows) {
  return {static_cast<unsigned>(CeilDiv(rows, TileAt(matrix.bits, plan.tile).tokens)),
          static_cast<unsigned>(CeilDiv(matrix.strips, kTileStrips)),
          static_cast<unsigned>(plan.split ? matrix.pieces() : 1)};
}

int BlocksPerMultiprocessor(const DeviceInfo& device, dim3 grid) {
  return CeilDiv(static_cast<int>(grid.x * grid.y * grid.z), device.multiprocessors);
}

// In the time that a block takes for one token and one unit. The constants fit an H100.
double EstimateTime(const DeviceInfo& device, MatmulPlan plan, const PackedMatrix& matrix,
                    int rows) {
  const int tokens = TileAt(matrix.bits, plan.tile).tokens;
  const int blocks = BlocksPerMultiprocessor(device, GridOf(plan, matrix, rows));
  const int units = plan.split ? matrix.piece_units : matrix.units;
  // A block alone has no other to fill its stalls.
  const double multiplying = std::max<double>(blocks, 1.2) * units * (tokens + 4 * matrix.bits);
  const double folding = plan.split ? 900 + 22.0 * blocks * tokens : 0;
  return multiplying + folding;
}

// Blocks that start while an earlier kernel runs go wherever there is room, and the fullest
// multiprocessor then sets the pace. Asking for more shared memory holds each to an even share.
size_t SharedBytes(const DeviceInfo& device, const Tile& tile, dim3 grid) {
  const size_t one_too_many = BlocksPerMultiprocessor(device, grid) + 1;
  return std::max<size_t>(tile.shared_bytes(), device.shared_bytes_per_block / one_too_many);
}

}  // namespace

MatmulPlan PlanMatmul(const DeviceInfo& device, const PackedMatrix& matrix, int rows) {
  const bool can_split = matrix.pieces() > 1;
  for (int tile = 0; tile <= kLastMemoryBoundTile; ++tile) {
    if (rows <= TileAt(matrix.bits, tile).tokens) return {tile, can_split};
  }
  constexpr int kLargest = kTileCount - 1;
  return std::min<MatmulPlan>(
      {{kLargest, false}, {kLargest - 1, false}, {kLargest, can_split}, {kLargest - 1, can_split}},
      [&](MatmulPlan a, MatmulPlan b) {
        return EstimateTime(device, a, matrix, rows) < EstimateTime(device, b, matrix, rows);
      });
}

std::string Describe(const PackedLinear& layer, MatmulPlan plan) {
  const int bits = layer.matrix().bits;
  const Tile tile = TileAt(bits, plan.tile);
  return (bits == kDenseBits ? "dense " : std::to_string(bits) + "-bit ") +
         std::string(NameOf(layer.dtype())) + " matmul (" + std::to_string(tile.tokens) + " x " +
         std::to_string(kTileColumns) + (plan.split ? " tiles, split)" : " tiles)");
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
  const Tile tile = TileAt(layer.matrix().bits, plan.tile);
  const dim3 grid = GridOf(plan, layer.matrix(), rows);
  const size_t tile_bytes = sizeof(float) * tile.tokens * kTileColumns;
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
  if (!context_.ok() || in.rows == 0) return;
  MatmulScratchSize needed;
  needed.Include(plan, layer, in.rows);
  WEFT_CHECK(needed.piece_sum_bytes <= piece_sums_.bytes() &&
             needed.arrival_bytes <= arrivals_.bytes() &&
             needed.gathered_bytes <= gathered_.bytes());

  const dim3 grid = GridOf(plan, matrix, in.rows);
  const auto select = layer.dtype() == DType::kF16 ? F16MatmulKernel : BF16MatmulKernel;
  context_.Launch(select(matrix.bits, plan.tile),
                  {grid, dim3(kTileThreads),
                   SharedBytes(context_.device(), TileAt(matrix.bits, plan.tile), grid)},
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
  // A dense layer's order only pads.
  WEFT_CHECK(table.ordered_rows() == 0 || table.matrix().bits == kDenseBits);
  WEFT_CHECK(table.activation() != Activation::kSiluGate);
  WEFT_CHECK(out.dtype == DType::kF32 && out.columns == table.inputs());
  if (out.rows == 0) return;
  context.Launch(EmbedKernel(),
                 {dim3(out.rows, CeilDiv(out.columns, kEmbedThreads)), dim3(kEmbedThreads)},
                 {table.matrix(), table.dtype(), batch.tokens, batch.last_sampled, out});
}

}  // namespace weft::cuda
