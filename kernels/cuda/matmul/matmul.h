// Step::Linear and Step::Embed.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "kernels/backend.h"
#include "kernels/check.h"
#include "kernels/cuda/base/context.h"
#include "kernels/cuda/base/device_batch.h"
#include "kernels/cuda/base/memory.h"
#include "kernels/cuda/matmul/kernels.h"
#include "kernels/cuda/matmul/packed_linear.h"
#include "kernels/cuda/matmul/plans.h"
#include "kernels/cuda/ops/norm.h"

namespace weft::cuda {

// The default plan: the one with mma.sync that should be fastest.
MatmulPlan PlanMatmul(const DeviceInfo& device, const PackedMatrix& matrix, int rows);

// Such as "4-bit f16 matmul (16 x 128 tiles, split)".
std::string Describe(const PackedLinear& layer, MatmulPlan plan);

// The memory that matmuls need beside their operands.
struct MatmulScratchSize {
  size_t piece_sum_bytes = 0;
  size_t arrival_bytes = 0;
  size_t gathered_bytes = 0;

  size_t bytes() const { return piece_sum_bytes + arrival_bytes + gathered_bytes; }

  // Grows to serve every candidate for any number of rows up to `most_rows`.
  void Include(const DeviceInfo& device, const PackedLinear& layer, int most_rows);
  // Grows to serve one plan.
  void Include(MatmulPlan plan, const PackedLinear& layer, int rows);
  // The same, for inputs that are in the matrix's order already.
  void IncludePieces(MatmulPlan plan, const PackedMatrix& matrix, int rows);
};

class Matmul {
 public:
  Matmul(Context& context, const MatmulScratchSize& size);

  // The same launch first does `norm`, whose result must be `in`. The layer may have no input
  // order.
  void Run(MatmulPlan plan, const PackedLinear& layer, Tensor in, Tensor out, Combine combine,
           const std::optional<PendingNorm>& norm = std::nullopt) {
    WEFT_CHECK(out.columns == layer.outputs());
    Run(plan, layer, in, layer.EpilogueInto(out, combine), norm);
  }
  void Run(MatmulPlan plan, const PackedLinear& layer, Tensor in, const Epilogue& epilogue,
           const std::optional<PendingNorm>& norm);

  // Each run of `in` meets its own expert. The runs come from `rows` rows, there are as many as
  // GridOf() gives for those, and their inputs are in the matrix's order already.
  void RunRouted(MatmulPlan plan, const PackedLinear& layer, int rows, const RowRun* runs,
                 Tensor in, Tensor out);

  // Leaves the counts as a launch that went right would.
  void ClearCounts();

 private:
  void Launch(MatmulPlan plan, const PackedLinear& layer, int rows, MatmulParams params);
  Tensor Gather(const PackedLinear& layer, Tensor in);

  Context& context_;
  Memory piece_sums_;
  Memory arrivals_;
  Memory gathered_;
  Memory norm_counts_;
};

void Embed(Context& context, const PackedLinear& table, float gain, const DeviceBatch& batch,
           Tensor out);

}  // namespace weft::cuda
