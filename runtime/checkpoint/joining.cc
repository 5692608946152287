#include "runtime/checkpoint/joining.h"

#include <utility>
#include <variant>
#include <vector>

#include "runtime/checkpoint/huge_pages.h"

namespace weft {
namespace {

// Sets the parts' `field`s, which have equally many rows, side by side.
template <typename T>
std::vector<T> SideBySide(std::span<LinearWeights> parts, std::vector<T> QuantizedMatrix::* field,
                          size_t outputs) {
  const auto& first = std::get<QuantizedMatrix>(parts[0].matrix);
  const size_t rows = (first.*field).size() / first.outputs;
  std::vector<T> joined = ReservedOnHugePages<T>(rows * outputs);
  for (size_t row = 0; row < rows; ++row) {
    for (const LinearWeights& part : parts) {
      const auto& matrix = std::get<QuantizedMatrix>(part.matrix);
      const T* start = (matrix.*field).data() + row * matrix.outputs;
      joined.insert(joined.end(), start, start + matrix.outputs);
    }
  }
  return joined;
}

// Sets them end to end, and frees each as it goes.
template <typename T, typename Form>
std::vector<T> EndToEnd(std::span<LinearWeights> parts, std::vector<T> Form::* field,
                        size_t outputs) {
  const Form& first = std::get<Form>(parts[0].matrix);
  std::vector<T> joined = ReservedOnHugePages<T>((first.*field).size() / first.outputs * outputs);
  for (LinearWeights& part : parts) {
    const std::vector<T> values = std::move(std::get<Form>(part.matrix).*field);
    joined.insert(joined.end(), values.begin(), values.end());
  }
  return joined;
}

Matrix JoinMatrices(std::span<LinearWeights> parts, int outputs) {
  if (const auto* first = std::get_if<QuantizedMatrix>(&parts[0].matrix)) {
    return QuantizedMatrix{.inputs = first->inputs,
                           .outputs = outputs,
                           .bits = first->bits,
                           .group_size = first->group_size,
                           .codes = SideBySide(parts, &QuantizedMatrix::codes, outputs),
                           .zeros = SideBySide(parts, &QuantizedMatrix::zeros, outputs),
                           .scales = SideBySide(parts, &QuantizedMatrix::scales, outputs),
                           .input_order = first->input_order};
  }
  if (const auto* first = std::get_if<MinifloatMatrix>(&parts[0].matrix)) {
    return MinifloatMatrix{
        .inputs = first->inputs,
        .outputs = outputs,
        .format = first->format,
        .group_size = first->group_size,
        .codes = EndToEnd(parts, &MinifloatMatrix::codes, outputs),
        .scales = EndToEnd(parts, &MinifloatMatrix::scales, outputs),
        .output_scales = EndToEnd(parts, &MinifloatMatrix::output_scales, outputs)};
  }
  if (const auto* first = std::get_if<BlockMatrix>(&parts[0].matrix)) {
    return BlockMatrix{first->inputs, outputs, first->type,
                       EndToEnd(parts, &BlockMatrix::blocks, outputs)};
  }
  const auto& first = std::get<DenseMatrix>(parts[0].matrix);
  return DenseMatrix{.inputs = first.inputs,
                     .outputs = outputs,
                     .dtype = first.dtype,
                     .values = EndToEnd(parts, &DenseMatrix::values, outputs)};
}

}  // namespace

int OutputsOf(const Matrix& matrix) {
  return std::visit([](const auto& kind) { return kind.outputs; }, matrix);
}

bool HaveOneForm(const LinearWeights& left, const LinearWeights& right) {
  if (left.matrix.index() != right.matrix.index() || left.bias.empty() != right.bias.empty()) {
    return false;
  }
  if (const auto* a = std::get_if<QuantizedMatrix>(&left.matrix)) {
    const auto& b = std::get<QuantizedMatrix>(right.matrix);
    return a->bits == b.bits && a->group_size == b.group_size &&
           a->stored_rows() == b.stored_rows();
  }
  if (const auto* a = std::get_if<MinifloatMatrix>(&left.matrix)) {
    const auto& b = std::get<MinifloatMatrix>(right.matrix);
    return a->format == b.format && a->group_size == b.group_size;
  }
  if (const auto* a = std::get_if<BlockMatrix>(&left.matrix)) {
    return a->type == std::get<BlockMatrix>(right.matrix).type;
  }
  return std::get<DenseMatrix>(left.matrix).dtype == std::get<DenseMatrix>(right.matrix).dtype;
}

bool CanJoin(const LinearWeights& left, const LinearWeights& right) {
  if (!HaveOneForm(left, right)) return false;
  const auto* integers = std::get_if<QuantizedMatrix>(&left.matrix);
  return integers == nullptr ||
         integers->input_order == std::get<QuantizedMatrix>(right.matrix).input_order;
}

LinearWeights Join(std::span<LinearWeights> parts) {
  if (parts.size() == 1) return std::move(parts[0]);
  LinearWeights joined;
  int outputs = 0;
  for (const LinearWeights& part : parts) {
    outputs += OutputsOf(part.matrix);
    joined.bias.insert(joined.bias.end(), part.bias.begin(), part.bias.end());
  }
  joined.matrix = JoinMatrices(parts, outputs);
  return joined;
}

}  // namespace weft
