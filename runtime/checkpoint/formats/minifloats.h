// What FP8, MXFP4 and NVFP4 share. All keep their codes as the back ends take them.
#pragma once

#include "runtime/base/status.h"
#include "runtime/checkpoint/formats/formats.h"

namespace weft::formats {

// Sets the sizes of a layer of 4-bit codes, whose groups must all be full.
inline void SetFp4Groups(const Module& module, int group_size, StoredLinear& layer) {
  layer.bits = 4;
  layer.group_size = group_size;
  layer.groups = layer.inputs / group_size;
  if (layer.inputs % group_size == 0) return;
  module.finder().Refuse(layer.weights->Error(
      "is " + NameOf(layer.format) + ", whose inputs must be a multiple of " +
      std::to_string(group_size) + ", but config.json gives it " + std::to_string(layer.inputs)));
}

// The scales are as the file has them.
inline absl::StatusOr<MinifloatMatrix> ReadCodesAndScales(const StoredLinear& layer,
                                                          Minifloat format, TensorReader& reader) {
  MinifloatMatrix matrix{.inputs = layer.inputs,
                         .outputs = layer.outputs,
                         .format = format,
                         .group_size = layer.group_size};
  WEFT_ASSIGN_OR_RETURN(matrix.codes, reader.ReadBytes(*layer.weights));
  WEFT_ASSIGN_OR_RETURN(matrix.scales, reader.ReadScales(*layer.scales));
  return matrix;
}

}  // namespace weft::formats
