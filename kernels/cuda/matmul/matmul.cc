#include "kernels/cuda/matmul/matmul.h"

#include <algorithm>
#include <vector>

#include "kernels/check.h"
#include "kernels/cuda/matmul/kernels.h"
#include "kernels/cuda/matmul/tiles.h"

namespace weft::cuda {
namespace {

int BlocksPerMultiprocessor(const DeviceInfo& device, dim3 grid) {
  return CeilDiv(static_cast<int>(grid.x * grid.y * grid.z), device.multiprocessors);
}

// In the time that a block takes for one token and one unit of four strips. The constants fit the
// narrow mma.sync tiles on an H100.
double EstimateTime(const DeviceInfo& device, MatmulPlan plan, const PackedMatrix& matrix,
                    int rows) {
  const Tile& tile = TileOf(plan);
  const int blocks = BlocksPerMultiprocessor(device, GridOf(plan, matrix, rows)) * tile.strips / 4;
  const int units = plan.split ? matrix.piece_units : matrix.units;
  // Four warps alone have no others to fill their stalls.
  const double multiplying =
      std::max<double>(blocks, 1.2) * units * (tile.tokens + 4 * matrix.bits());
  const double folding = plan.split ? 900 + 22.0 * blocks * tile.tokens : 0;
  return multiplying + folding;
}

}  // namespace

MatmulPlan PlanMatmul(const DeviceInfo& device, const PackedMatrix& matrix, int rows) {
  if (rows <= kMostMemoryBoundRows) return {SmallestTile(matrix.coding, rows), matrix.pieces() > 1};
  std::vector<MatmulPlan> plans = MatmulCandidates(device, matrix, rows);
  std::erase_if(plans, [](MatmulPlan plan) { return TileOf(plan).kind != TileKind::kMma; });
  return std::ranges::min(
      plans, {}, [&](MatmulPlan plan) { return EstimateTime(device, plan, matrix, rows); });
}

std::string Describe(const PackedLinear& layer, MatmulPlan plan) {
  const Tile& tile = TileOf(plan);
  return std::string(NameOf(layer.matrix().coding)) + " " + std::string(NameOf(layer.dtype())) +
         " matmul (" + std::to_string(tile.tokens) + " x " + std::to_string(tile.columns()) +
         (tile.kind == TileKind::kWgmma ? " wgmma" : "") + " tiles" +
         (plan.split ? ", split" : "") + (plan.padded ? ")" : ", unpadded)");
}

void MatmulScratchSize::Include(const DeviceInfo& device, const PackedLinear& layer,
                                int most_rows) {
  for (int rows = 1; rows <= most_rows; ++rows) {
    Include(PlanMatmul(device, layer.matrix(), rows), layer, rows);
    for (const MatmulPlan plan : MatmulCandidates(device, layer.matrix(), rows)) {
      Include(plan, layer, rows);
    }
  }
}

void MatmulScratchSize::Include(MatmulPlan plan, const PackedLinear& layer, int rows) {
  gathered_bytes = std::max(gathered_bytes, SizeOf(layer.dtype()) * rows * layer.ordered_rows());
  IncludePieces(plan, layer.matrix(), rows);
}

void MatmulScratchSize::IncludePieces(MatmulPlan plan, const PackedMatrix& matrix, int rows) {
  if (!plan.split) return;
  const Tile& tile = TileOf(plan);
  const dim3 grid = GridOf(plan, matrix, rows);
  const size_t tile_bytes = sizeof(float) * tile.tokens * tile.columns();
  piece_sum_bytes = std::max(piece_sum_bytes, tile_bytes * grid.x * grid.y * grid.z);
  arrival_bytes = std::max(arrival_bytes, sizeof(uint32_t) * grid.x * grid.y);
}

Matmul::Matmul(Context& context, const MatmulScratchSize& size)
    : context_(context),
      piece_sums_(Memory::OnDevice(context, size.piece_sum_bytes, "partial sums")),
      arrivals_(Memory::Zeroed(context, size.arrival_bytes, "partial sums")),
      gathered_(Memory::OnDevice(context, size.gathered_bytes, "reordered inputs")),
      norm_counts_(Memory::Zeroed(context, sizeof(NormCounts), "counting normed rows")) {}

void Matmul::ClearCounts() {
  for (const Memory* counts : {&arrivals_, &norm_counts_}) {
    context_.Fill(counts->as<void>(), 0, counts->bytes());
  }
}

void Matmul::Run(MatmulPlan plan, const PackedLinear& layer, Tensor in, const Epilogue& epilogue,
                 const std::optional<PendingNorm>& norm) {
  WEFT_CHECK(in.columns == layer.inputs() && layer.matrix().experts == 1);
  if (!context_.ok() || in.rows == 0) return;
  InputNorm input_norm;
  if (norm) {
    WEFT_CHECK(norm->out == in && layer.ordered_rows() == 0 && norm->layer->width() == in.columns);
    WEFT_CHECK(norm->in.dtype == DType::kF32 && norm->in.rows == in.rows &&
               norm->in.columns == in.columns);
    input_norm = {norm->layer->view(), static_cast<const float*>(norm->in.data), norm->in.stride,
                  norm_counts_.as<NormCounts>()};
  }
  Launch(plan, layer, in.rows,
         {.in = layer.ordered_rows() > 0 ? Gather(layer, in) : in,
          .norm = input_norm,
          .epilogue = epilogue});
}

void Matmul::RunRouted(MatmulPlan plan, const PackedLinear& layer, int rows, const RowRun* runs,
                       Tensor in, Tensor out) {
  WEFT_CHECK(out.columns == layer.outputs());
  Launch(plan, layer, rows,
         {.in = in, .runs = runs, .epilogue = layer.EpilogueInto(out, Combine::kStore)});
}

void Matmul::Launch(MatmulPlan plan, const PackedLinear& layer, int rows, MatmulParams params) {
  if (!context_.ok()) return;
  const PackedMatrix& matrix = layer.matrix();
  const Tensor& out = params.epilogue.out;
  WEFT_CHECK(params.in.dtype == layer.dtype() && params.in.stride % kVectorInputs == 0);
  WEFT_CHECK(out.dtype == layer.dtype() || out.dtype == DType::kF32);
  WEFT_CHECK(out.rows == params.in.rows);
  WEFT_CHECK(CanRun(context_.device(), plan, matrix));
  MatmulScratchSize needed;
  needed.IncludePieces(plan, matrix, rows);
  WEFT_CHECK(needed.piece_sum_bytes <= piece_sums_.bytes() &&
             needed.arrival_bytes <= arrivals_.bytes());
  params.matrix = matrix;
  params.stages = StagesOf(context_.device(), TileAt(matrix.coding, plan.tile));
  params.piece_sums = piece_sums_.as<float>();
  params.arrivals = arrivals_.as<uint32_t>();
  context_.Launch(MatmulKernel(layer.dtype(), matrix.coding, plan.tile),
                  LaunchShapeOf(context_.device(), plan, matrix, rows), params);
}

Tensor Matmul::Gather(const PackedLinear& layer, Tensor in) {
  const int columns = layer.ordered_rows();
  WEFT_CHECK(SizeOf(in.dtype) * in.rows * columns <= gathered_.bytes());
  const Tensor out{gathered_.as<void>(), in.dtype, in.rows, columns, columns};
  context_.Launch(GatherKernel(),
                  {dim3(in.rows, CeilDiv(columns / 2, kGatherThreads)), dim3(kGatherThreads)},
                  {in, layer.input_order(), out});
  return out;
}

void Embed(Context& context, const PackedLinear& table, float gain, const DeviceBatch& batch,
           Tensor out) {
  // A dense layer's order only pads.
  WEFT_CHECK(table.ordered_rows() == 0 || table.matrix().coding == Coding::kDense);
  WEFT_CHECK(!IsGated(table.activation()) && table.matrix().can_be_table());
  WEFT_CHECK(out.dtype == DType::kF32 && out.columns == table.inputs());
  if (out.rows == 0) return;
  context.Launch(EmbedKernel(),
                 {dim3(out.rows, CeilDiv(out.columns, kEmbedThreads)), dim3(kEmbedThreads)},
                 {table.matrix(), table.dtype(), gain, batch.tokens, batch.last_sampled, out});
}

}  // namespace weft::cuda
