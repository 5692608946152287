#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cuda/base/context.h"
#include "kernels/cuda/base/memory.h"
#include "kernels/cuda/matmul/layout.h"
#include "kernels/weights.h"

namespace weft::cuda {

// A linear layer or an embedding table, repacked as layout.h describes.
class PackedLinear : public LinearLayer {
 public:
  // `dtype` is the activations' type, which dense weights and scales are rounded to.
  PackedLinear(Context& context, const LinearWeights& weights, DType dtype);

  size_t bytes() const override;

  DType dtype() const { return dtype_; }
  Activation activation() const { return activation_; }
  int inputs() const { return inputs_; }
  int outputs() const { return outputs_; }  // Of the layer: half of a gated matrix's.
  const PackedMatrix& matrix() const { return matrix_; }
  // In the strips' order of columns, or null.
  const float* bias() const { return bias_.as<float>(); }
  // How many of the matrix's rows input_order() names; 0 if row k multiplies input k.
  int ordered_rows() const { return ordered_rows_; }
  const int32_t* input_order() const { return input_order_.as<int32_t>(); }

 private:
  // The source matrix's output that a column of a strip holds, or kNone.
  int SourceOf(int strip, int column) const;

  void SetShape(int inputs, int matrix_outputs, int rows, int bits);
  void SetInputOrder(Context& context, const std::vector<int32_t>& order);
  void Pack(Context& context, const DenseMatrix& source);
  void Pack(Context& context, const QuantizedMatrix& source);
  void PackScales(Context& context, const QuantizedMatrix& source);
  void PackBias(Context& context, const std::vector<float>& bias);
  // `word_of(output, index)` gives a word of a column's consecutive rows, from the low bits up.
  template <int kBits, typename WordOf>
  void PackWords(Context& context, const WordOf& word_of);

  DType dtype_;
  Activation activation_;
  int inputs_ = 0;
  int outputs_ = 0;
  int ordered_rows_ = 0;
  PackedMatrix matrix_;
  Memory words_;
  Memory scales_;
  Memory bias_;
  Memory input_order_;
};

}  // namespace weft::cuda
