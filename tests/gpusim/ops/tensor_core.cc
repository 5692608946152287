#include "tests/gpusim/ops/tensor_core.h"

#include <vector>

#include "kernels/half.h"

namespace weft::gpusim {

// Every element is its products, summed from zero by rising k, and then its D.
void MultiplyAccumulate(int /*chip*/, Half format, int m, int n, int k, const uint16_t* a,
                        const uint16_t* b, float* d) {
  const auto widen = [&](uint16_t x) {
    return format == Half::kF16 ? F16ToFloat(x) : BF16ToFloat(x);
  };
  std::vector<float> wide_b(k * n);
  for (int i = 0; i < k * n; ++i) wide_b[i] = widen(b[i]);
  std::vector<float> wide_a(k);
  for (int row = 0; row < m; ++row) {
    for (int i = 0; i < k; ++i) wide_a[i] = widen(a[row * k + i]);
    for (size_t first = 0; first < n; first += 8) {
      float sums[8] = {};
      for (size_t i = 0; i < k; ++i) {
        for (size_t j = 0; j < 8; ++j) sums[j] += wide_a[i] * wide_b[i * n + first + j];
      }
      for (size_t j = 0; j < 8; ++j) d[row * n + first + j] += sums[j];
    }
  }
}

}  // namespace weft::gpusim
