// NVIDIA's kernels for sm_90a, unmodified. Each makes out (m x n, column-major) = a (m x k) b (k x
// n), all of f16 on the device. With `tn`, k is contiguous in a and in b, and otherwise it is in
// neither.
#pragma once

#include <cstdint>

namespace weft::gpusim {

struct HopperGemm {
  bool tn = true;
  int m = 0;
  int n = 0;
  int k = 0;
  const uint16_t* a = nullptr;
  const uint16_t* b = nullptr;
  uint16_t* out = nullptr;
};

// CuTe's two tutorials, whose tiles are 128 x 128 x 64 and must be whole. The first loads them with
// cp.async. The second has tensor maps, mbarriers, and clusters of two tiles along m.
void RunWgmmaTutorial(const HopperGemm& gemm);
void RunTmaTutorial(const HopperGemm& gemm);

// CUTLASS's cooperative GEMM, for `tn` only. Two blocks form a cluster and go through all the
// tiles. Each has a producer that multicasts, and two consumers that take its registers and store
// through a tensor map. Returns whether it launched.
bool RunWarpSpecializedGemm(const HopperGemm& gemm);

}  // namespace weft::gpusim
