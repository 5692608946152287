// A format is a file in this folder with two functions. Find fills in a layer that comes with its
// sizes, from the tensors' headers. Read takes a layer that was found and is not a stack.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/weights.h"
#include "runtime/checkpoint/formats/module.h"
#include "runtime/checkpoint/stored_linear.h"
#include "runtime/checkpoint/tensor_reader.h"

namespace weft::formats {

using Find = void(const Module& module, StoredLinear& layer);
using Read = absl::StatusOr<Matrix>(const StoredLinear& layer, const QuantizationConfig& config,
                                    TensorReader& reader);

Find FindFloats, FindGptq, FindAwq, FindPackQuantized, FindGgufBlocks, FindFp8, FindMxFp4,
    FindNvFp4;
Read ReadFloats, ReadGptq, ReadAwq, ReadPackQuantized, ReadGgufBlocks, ReadFp8, ReadMxFp4,
    ReadNvFp4;

}  // namespace weft::formats
