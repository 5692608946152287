// Between the common form of weights and the panels of kernels/cpu/kernels.h.
#pragma once

#include <cstddef>
#include <span>

#include "kernels/cpu/kernels.h"

namespace weft::cpu {

// The matrix's output in a panel's column, or kNone for padding.
int OutputAt(int panel, int column, int columns, int outputs, bool gated);

// All but Panels::data.
Panels LayOut(const DenseMatrix& matrix, int columns);
Panels LayOut(const QuantizedMatrix& matrix, int columns);
Panels LayOut(const MinifloatMatrix& matrix, int columns);
Panels LayOut(const BlockMatrix& matrix, int columns);
Panels LayOutBlocks(BlockType type, int inputs, int columns);

// Fills one zeroed panel with the given outputs.
void Pack(const DenseMatrix& matrix, const Panels& layout, std::span<const int> outputs,
          std::byte* panel);
void Pack(const QuantizedMatrix& matrix, const Panels& layout, std::span<const int> outputs,
          std::byte* panel);
void Pack(const MinifloatMatrix& matrix, const Panels& layout, std::span<const int> outputs,
          std::byte* panel);
void Pack(const BlockMatrix& matrix, const Panels& layout, std::span<const int> outputs,
          std::byte* panel);

// The `depth` weights of one column, counted over all panels. They are not FP8 or NVFP4.
void UnpackColumn(const Panels& panels, int column, float* out);
// The same for a column of one panel of blocks.
void UnpackBlocks(const Panels& layout, const std::byte* panel, size_t column, float* out);

}  // namespace weft::cpu
