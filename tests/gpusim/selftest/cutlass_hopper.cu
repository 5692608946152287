// All three are in one file because CUTLASS's headers take longer to read than a kernel to compile.
#include "tests/gpusim/selftest/cutlass_hopper.h"

// clang-format off
// What the tutorials include, so that it lands outside their namespaces.
#include <thrust/device_vector.h>
#include <thrust/host_vector.h>
#include <cute/tensor.hpp>
#include <cutlass/cluster_launch.hpp>
#include <cutlass/arch/barrier.h>
#include <cutlass/arch/mma_sm90.h>
#include <cutlass/device_kernel.h>
#include <cutlass/pipeline/sm90_pipeline.hpp>
#include <cutlass/util/GPU_Clock.hpp>
#include <cutlass/util/helper_cuda.hpp>
#include <cutlass/util/print_error.hpp>

#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

// The tutorials are programs that use the same names. This makes each one's main a template, which
// is never compiled.
#define main(count, words) Main(auto, count, words)
namespace wgmma_tutorial {
#include <cute/tutorial/hopper/wgmma_sm90.cu>
}
namespace tma_tutorial {
#include <cute/tutorial/hopper/wgmma_tma_sm90.cu>
}
#undef main
// clang-format on

namespace weft::gpusim {
namespace {

using cute::_1;
using cute::_128;
using cute::_2;
using cute::_64;
using cutlass::half_t;
using cutlass::arch::OpClassTensorOp;
using cutlass::arch::Sm90;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;

const half_t* Halves(const uint16_t* bits) { return reinterpret_cast<const half_t*>(bits); }
half_t* Halves(uint16_t* bits) { return reinterpret_cast<half_t*>(bits); }

template <typename Function>
void RunTutorial(Function function, const HopperGemm& gemm) {
  const auto [tn, m, n, k, a, b, out] = gemm;
  function(tn ? 'T' : 'N', tn ? 'N' : 'T', m, n, k, half_t(1), Halves(a), tn ? k : m, Halves(b),
           tn ? k : n, half_t(0), Halves(out), m, nullptr);
}

}  // namespace

namespace warp_specialized {

using Tile = cute::Shape<_128, _128, _64>;
using Cluster = cute::Shape<_2, _1, _1>;
constexpr int kAlignment = 8;

using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    Sm90, OpClassTensorOp, Tile, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, float,
    float, void, ColumnMajor, kAlignment, half_t, ColumnMajor, kAlignment,
    cutlass::epilogue::TmaWarpSpecializedCooperative>::CollectiveOp;
using MainLoop = cutlass::gemm::collective::CollectiveBuilder<
    Sm90, OpClassTensorOp, half_t, RowMajor, kAlignment, half_t, ColumnMajor, kAlignment, float,
    Tile, Cluster, cutlass::gemm::collective::StageCount<3>,
    cutlass::gemm::KernelTmaWarpSpecializedCooperative>::CollectiveOp;

// A name of its own keeps the kernel's symbol short.
struct Kernel
    : cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int>, MainLoop, Epilogue> {};

}  // namespace warp_specialized

void RunWgmmaTutorial(const HopperGemm& gemm) {
  RunTutorial(wgmma_tutorial::gemm<half_t, half_t, half_t, half_t, half_t>, gemm);
}

void RunTmaTutorial(const HopperGemm& gemm) {
  RunTutorial(tma_tutorial::gemm<half_t, half_t, half_t, half_t, half_t>, gemm);
}

bool RunWarpSpecializedGemm(const HopperGemm& gemm) {
  using Gemm = cutlass::gemm::device::GemmUniversalAdapter<warp_specialized::Kernel>;
  const auto [tn, m, n, k, a, b, out] = gemm;
  Gemm::Arguments arguments{
      cutlass::gemm::GemmUniversalMode::kGemm,
      {m, n, k},
      {Halves(a), {int64_t{k}, _1{}, int64_t{0}}, Halves(b), {int64_t{k}, _1{}, int64_t{0}}},
      {{1.0f, 0.0f}, nullptr, {}, Halves(out), {_1{}, int64_t{m}, int64_t{0}}}};
  arguments.hw_info.sm_count = 2;
  return tn && Gemm()(arguments) == cutlass::Status::kSuccess;
}

}  // namespace weft::gpusim
