#include <cutlass/gemm/device/gemm.h>

#include "tests/gpusim/selftest/cutlass_gemm.h"

namespace weft::gpusim {
namespace {

using cutlass::half_t;
using cutlass::gemm::GemmShape;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;

template <typename LayoutA, typename LayoutB>
bool Gemm(int m, int n, int k, const uint16_t* a, const uint16_t* b, float* out) {
  cutlass::gemm::device::Gemm<half_t, LayoutA, half_t, LayoutB, float, RowMajor, float,
                              cutlass::arch::OpClassTensorOp, cutlass::arch::Sm80,
                              GemmShape<128, 128, 32>, GemmShape<64, 64, 32>, GemmShape<16, 8, 16>>
      gemm;
  return gemm({{m, n, k},
               {reinterpret_cast<const half_t*>(a), LayoutA::packed({m, k})},
               {reinterpret_cast<const half_t*>(b), LayoutB::packed({k, n})},
               {out, n},
               {out, n},
               {1.0f, 0.0f}}) == cutlass::Status::kSuccess;
}

}  // namespace

bool CutlassGemmTN(int m, int n, int k, const uint16_t* a, const uint16_t* b, float* out) {
  return Gemm<RowMajor, ColumnMajor>(m, n, k, a, b, out);
}

bool CutlassGemmNT(int m, int n, int k, const uint16_t* a, const uint16_t* b, float* out) {
  return Gemm<ColumnMajor, RowMajor>(m, n, k, a, b, out);
}

}  // namespace weft::gpusim
