// Matrices of f32 in a thread's scratch memory, and their products on serving's micro-kernel. The
// rules at the top of kernels/cpu/simd/vector.h hold for all that isa.cc includes.
#pragma once

#include "kernels/attention/cpu/kernels.h"
#include "kernels/cpu/simd/vector.h"

namespace weft::attn {
namespace {

using namespace cpu;  // NOLINT(google-build-using-namespace): only isa.cc includes this.

WEFT_INLINE int WholeColumns(int count) { return (count + kTileColumns - 1) & -kTileColumns; }

WEFT_INLINE Ints IsNan(Floats x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

// Columns come in panels of kTileColumns, so one type serves for row-major and repacked matrices.
struct Matrix {
  float* data;
  int64_t row_stride;
  int64_t panel_stride = kTileColumns;

  float* Row(int64_t row) const { return data + row * row_stride; }
  float* At(int64_t row, uint32_t column) const {
    return Row(row) + column / kTileColumns * panel_stride + column % kTileColumns;
  }
  Matrix From(int64_t row) const { return {Row(row), row_stride, panel_stride}; }
  // For a row-major matrix.
  void Clear(int64_t rows) const { std::memset(data, 0, rows * row_stride * sizeof(float)); }
};

// Deals out a thread's scratch memory.
class Arena {
 public:
  explicit Arena(float* floats) : next_(floats) {}

  static int64_t FloatsFor(int64_t rows, int columns) {
    return rows * (WholeColumns(columns) + kRowPadding);
  }
  Matrix RowMajor(int64_t rows, int columns) {
    return {Take(rows, columns), FloatsFor(1, columns)};
  }
  Matrix Panels(int64_t rows, int columns) {
    return {Take(rows, columns), kTileColumns, rows * kTileColumns};
  }

 private:
  float* Take(int64_t rows, int columns) {
    float* taken = next_;
    next_ += FloatsFor(rows, columns);
    return taken;
  }

  float* next_;
};

// For r < rows and the panels that hold columns [first_column, end_column):
//   out[r][c] = or += the sum over k in [first, end) of left[r][k] * right[k][c].
// The sum is one chain that starts from zero.
struct Product {
  Matrix out, left, right;
  int rows;  // At most Isa::kFloatRows.
  int first, end;
  int first_column, end_column;
};

enum class Mode {
  kSet,
  kAdd,
  kAddTransposed,  // Takes left[k][r].
};

struct TransposedView {
  struct Column {
    float operator[](int64_t k) const { return data[k * stride]; }
    const float* data;
    int64_t stride;
  };
  Column operator[](int r) const { return {matrix.data + r, matrix.row_stride}; }
  Matrix matrix;
};

template <typename Isa, Mode kMode, int kRows>
[[gnu::noinline]] static void MultiplyRows(const Product& product) {
  const Product p = product;
  const float* left[kRows];
  WEFT_UNROLL
  for (int r = 0; r < kRows; ++r) left[r] = p.left.Row(r);
  for (int column = p.first_column; column < p.end_column; column += kTileColumns) {
    const float* panel = p.right.At(0, column);
    const int64_t step = kMode == Mode::kAddTransposed ? p.right.row_stride : kTileColumns;
    const auto right = [&](int64_t k, int64_t half)
                           WEFT_INLINE_LAMBDA { return Load(panel + k * step + half * kLanes); };
    Floats sums[kRows][2] = {};
    if constexpr (kMode == Mode::kAddTransposed) {
      MultiplyAdd<Isa>(TransposedView{p.left}, p.first, p.end, sums, right, [](int64_t) {});
    } else {
      MultiplyAdd<Isa>(left, p.first, p.end, sums, right, [](int64_t) {});
    }
    ForEachInTile<kRows>([&](int r, int64_t half) WEFT_INLINE_LAMBDA {
      float* out = p.out.Row(r) + column + half * kLanes;
      Store(kMode == Mode::kSet ? sums[r][half] : Load(out) + sums[r][half], out);
    });
  }
}

// `right` is in panels, or row-major with kAddTransposed. The other two are row-major.
template <typename Isa, Mode kMode>
static void Multiply(const Product& product) {
  WithRows<Isa::kFloatRows>(product.rows,
                            [&](auto rows) { MultiplyRows<Isa, kMode, rows()>(product); });
}

}  // namespace
}  // namespace weft::attn
