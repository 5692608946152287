#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "runtime/base/status.h"
#include "runtime/checkpoint/packed_matrix.h"
#include "runtime/checkpoint/parallel.h"
#include "runtime/checkpoint/tensor_reader.h"

namespace weft::formats {

// Rows or columns that are turned around at a time: few enough to stay in the cache.
inline constexpr size_t kBlock = 32;

// Reads a tensor of [rows, columns] values as [columns, rows].
template <typename T>
absl::Status ReadTransposed(const StoredTensor& tensor, TensorReader& reader, T* to) {
  const size_t rows = tensor.shape[0];
  const size_t columns = tensor.shape[1];
  return ForEachPiece(reader.threads(), rows, kBlock, [&](size_t first, size_t count) {
    std::vector<T> block(count * columns);
    WEFT_RETURN_IF_ERROR(reader.ReadPart(tensor, first * columns * sizeof(T),
                                         std::as_writable_bytes(std::span(block))));
    Transpose<T>(block, columns, to + first, rows);
    return absl::OkStatus();
  });
}

}  // namespace weft::formats
