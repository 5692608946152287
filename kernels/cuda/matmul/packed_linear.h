#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cuda/base/context.h"
#include "kernels/cuda/base/memory.h"
#include "kernels/cuda/matmul/kernels.h"
#include "kernels/cuda/matmul/layout.h"
#include "kernels/weights.h"

namespace weft::cuda {

// A linear layer, an embedding table or one matrix of each expert, repacked as layout.h describes.
class PackedLinear : public LinearLayer {
 public:
  using Stack = std::span<const LinearWeights>;

  // `dtype` is the activations' type, which dense weights and integers' scales are rounded to.
  PackedLinear(Context& context, const LinearWeights& weights, DType dtype)
      : PackedLinear(context, Stack(&weights, 1), 1, dtype) {}
  // `chosen` of the experts multiply each row.
  PackedLinear(Context& context, Stack experts, int chosen, DType dtype);

  size_t bytes() const override;

  DType dtype() const { return dtype_; }
  Activation activation() const { return activation_; }
  int inputs() const { return inputs_; }
  int outputs() const { return outputs_; }  // Of the layer: half of a gated matrix's.
  int site() const { return site_; }
  const PackedMatrix& matrix() const { return matrix_; }
  bool has_bias() const { return bias_.bytes() > 0; }
  // How many of the matrix's rows input_order() names for each expert; 0 if row k multiplies input
  // k.
  int ordered_rows() const { return ordered_rows_; }
  const int32_t* input_order() const { return input_order_.as<int32_t>(); }

  Epilogue EpilogueInto(Tensor out, Combine combine) const {
    return {bias_.as<float>(), activation_, cap_, gain_, combine, out};
  }
  // Stores each activation's argument instead, in the order of the strips' columns.
  Epilogue ArgumentsInto(Tensor out) const {
    return {.bias = bias_.as<float>(), .gain = gain_, .out = out};
  }

 private:
  static constexpr int kNone = -1;

  int all_strips() const { return matrix_.experts * matrix_.strips; }
  // The output of its expert's matrix that a column of a strip holds, or kNone.
  int SourceOf(int strip, int column) const;

  void SetShape(int inputs, int matrix_outputs, int rows, Coding coding);
  void SetGroups(int group_rows);
  void Pack(Context& context, Stack experts, const DenseMatrix& first);
  void Pack(Context& context, Stack experts, const QuantizedMatrix& first);
  void Pack(Context& context, Stack experts, const MinifloatMatrix& first);
  void Pack(Context& context, Stack experts, const BlockMatrix& first);
  // `Column<bits>` is made of a `Form`, whose scales' largest magnitude is `largest`.
  template <typename Form, template <int> typename Column>
  void PackIntegers(Context& context, Stack experts, float largest);
  void PackInputOrders(Context& context, Stack experts);
  // `column_of(expert, output)` gives one of the classes of columns.h.
  template <typename ColumnOf>
  void PackColumns(Context& context, const ColumnOf& column_of);
  // `value_of(expert, output)` gives a float for each column.
  template <typename ValueOf>
  Memory PackFloats(Context& context, const ValueOf& value_of) const;

  DType dtype_;
  Activation activation_;
  float cap_;
  float gain_;
  int site_;
  int inputs_ = 0;
  int outputs_ = 0;
  int ordered_rows_ = 0;
  PackedMatrix matrix_;
  Memory words_;
  Memory scales_;
  Memory column_factors_;
  Memory bias_;
  Memory input_order_;
};

}  // namespace weft::cuda
