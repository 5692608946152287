// Step::Experts, in five launches: routing, a copy of each row for each of its experts, the two
// matmuls, and the weighted sum. Input orders in the second matmul take a sixth.
//
// The matmuls are the ordinary ones, whose blocks look up their rows and their expert. Every grid
// is sized for the worst routing, and blocks that find nothing to do end at once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cuda/base/context.h"
#include "kernels/cuda/base/memory.h"
#include "kernels/cuda/experts/kernels.h"
#include "kernels/cuda/experts/packed_experts.h"
#include "kernels/cuda/matmul/matmul.h"

namespace weft::cuda {

// Both matmuls take the same tile, in kTiles. These are worth timing. The first is the default,
// which uses mma.sync.
std::vector<int> ExpertTiles(const DeviceInfo& device, const PackedExperts& layer, int rows);

struct ExpertScratchSize {
  size_t picks = 0;
  size_t runs = 0;
  size_t outer_bytes = 0;  // The first matmul's inputs, and later the second one's results.
  size_t inner_bytes = 0;
  size_t reordered_bytes = 0;
  MatmulScratchSize matmul;

  size_t bytes() const {
    return picks * sizeof(Pick) + runs * sizeof(RowRun) + outer_bytes + inner_bytes +
           reordered_bytes + matmul.bytes();
  }

  // Grows to serve every candidate for any number of rows up to `most_rows`.
  void Include(const DeviceInfo& device, const PackedExperts& layer, int most_rows);
  // Grows to serve one tile.
  void Include(const DeviceInfo& device, int tile, const PackedExperts& layer, int rows);
};

struct ExpertOperands {
  Tensor logits;
  Tensor in;
  Tensor out;
  Combine combine = Combine::kStore;
  // On the device. If set, the rows from this one on choose no expert, and their sum is zero.
  const int32_t* real_rows = nullptr;

  ExpertOperands FirstRows(int count) const {
    return {logits.Rows(0, count), in.Rows(0, count), out.Rows(0, count), combine, real_rows};
  }
};

class Experts {
 public:
  Experts(Context& context, const ExpertScratchSize& size);

  void Run(int tile, const PackedExperts& layer, const ExpertOperands& operands);

  // Leaves the matmuls' counts as launches that went right would.
  void ClearCounts() { matmul_.ClearCounts(); }

 private:
  // Gives the inputs of `layer`, with a row for each pick, in `room`.
  Tensor Spread(const PackedLinear& layer, SpreadParams params, int picks, const Memory& room);

  Context& context_;
  Matmul matmul_;
  Memory counts_;
  Memory starts_;
  Memory picks_;
  Memory runs_;
  Memory outer_;
  Memory inner_;
  Memory reordered_;
};

}  // namespace weft::cuda
