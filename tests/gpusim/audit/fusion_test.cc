#include "tests/gpusim/ptx/fusion.h"

#include <gtest/gtest.h>

#include "kernels/cuda/cuda.h"
#include "tests/gpusim/gpusim.h"

namespace weft::gpusim {
namespace {

TEST(FusionTest, PtxasIsFreeToFuseNothingInTheBackEnd) {
  // This also makes the linker bring in every kernel.
  ASSERT_NE(OpenCudaBackend(0, DType::kF16).backend, nullptr);
  int with_mma = 0;
  for (const std::string_view ptx : EmbeddedPtx()) {
    with_mma += ptx.find("mma.sync") != std::string_view::npos;
    for (const std::string& pair : FindFusibleProducts(ptx)) ADD_FAILURE() << pair;
  }
  EXPECT_GE(with_mma, 2) << "the matmul's and attention's PTX were not both checked";
}

}  // namespace
}  // namespace weft::gpusim
