#include "runtime/checkpoint/linear.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "runtime/base/status.h"
#include "runtime/checkpoint/formats.h"
#include "runtime/checkpoint/huge_pages.h"
#include "runtime/checkpoint/quantize.h"

namespace weft {
namespace {

absl::StatusOr<LinearWeights> ReadLinear(const StoredLinear& layer, std::optional<int> bits,
                                         const QuantizationConfig& config, TensorReader& reader) {
  LinearWeights weights;
  if (layer.format != WeightFormat::kFloat) {
    WEFT_ASSIGN_OR_RETURN(weights.matrix, ReadQuantizedMatrix(layer, config, reader));
  } else if (bits) {
    WEFT_ASSIGN_OR_RETURN(weights.matrix, ReadAndQuantize(layer, *bits, reader));
  } else {
    DenseMatrix dense{.inputs = layer.inputs, .outputs = layer.outputs, .dtype = layer.dtype};
    dense.values = ZerosOnHugePages<std::byte>(layer.weights->bytes);
    WEFT_RETURN_IF_ERROR(reader.Read(*layer.weights, dense.values));
    weights.matrix = std::move(dense);
  }
  if (layer.bias == nullptr) return weights;
  WEFT_ASSIGN_OR_RETURN(std::vector<float> bias, reader.ReadFloats(*layer.bias));
  if (layer.biased) {
    weights.bias = std::move(bias);
  } else if (std::ranges::any_of(bias, [](float value) { return value != 0; })) {
    return layer.bias->Error(
        "is not zero, but config.json gives that layer no bias; correct "
        "attention_bias or mlp_bias there");
  }
  return weights;
}

bool CanJoin(const LinearWeights& left, const LinearWeights& right) {
  if (left.matrix.index() != right.matrix.index() || left.bias.empty() != right.bias.empty()) {
    return false;
  }
  if (const auto* dense = std::get_if<DenseMatrix>(&left.matrix)) {
    return dense->dtype == std::get<DenseMatrix>(right.matrix).dtype;
  }
  const auto& a = std::get<QuantizedMatrix>(left.matrix);
  const auto& b = std::get<QuantizedMatrix>(right.matrix);
  return a.bits == b.bits && a.group_size == b.group_size && a.input_order == b.input_order;
}

// Sets the parts' `field`s, which have equally many rows, side by side.
template <typename T>
std::vector<T> JoinRows(std::span<LinearWeights> parts, std::vector<T> QuantizedMatrix::* field,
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

LinearWeights Join(std::span<LinearWeights> parts) {
  if (parts.size() == 1) return std::move(parts[0]);
  LinearWeights joined;
  int outputs = 0;
  for (const LinearWeights& part : parts) {
    outputs += OutputsOf(part.matrix);
    joined.bias.insert(joined.bias.end(), part.bias.begin(), part.bias.end());
  }
  if (const auto* first = std::get_if<QuantizedMatrix>(&parts[0].matrix)) {
    joined.matrix = QuantizedMatrix{.inputs = first->inputs,
                                    .outputs = outputs,
                                    .bits = first->bits,
                                    .group_size = first->group_size,
                                    .codes = JoinRows(parts, &QuantizedMatrix::codes, outputs),
                                    .zeros = JoinRows(parts, &QuantizedMatrix::zeros, outputs),
                                    .scales = JoinRows(parts, &QuantizedMatrix::scales, outputs),
                                    .input_order = first->input_order};
    return joined;
  }
  const auto& first = std::get<DenseMatrix>(parts[0].matrix);
  DenseMatrix dense{.inputs = first.inputs, .outputs = outputs, .dtype = first.dtype};
  dense.values = ReservedOnHugePages<std::byte>(first.values.size() / first.outputs * outputs);
  for (LinearWeights& part : parts) {
    const std::vector<std::byte> values = std::move(std::get<DenseMatrix>(part.matrix).values);
    dense.values.insert(dense.values.end(), values.begin(), values.end());
  }
  joined.matrix = std::move(dense);
  return joined;
}

}  // namespace

int OutputsOf(const Matrix& matrix) {
  return std::visit([](const auto& kind) { return kind.outputs; }, matrix);
}

absl::StatusOr<std::vector<LinearWeights>> ReadFused(std::span<const StoredLinear> layers,
                                                     std::optional<int> bits,
                                                     const QuantizationConfig& config,
                                                     TensorReader& reader) {
  std::vector<LinearWeights> fused;
  std::vector<LinearWeights> run;
  for (const StoredLinear& layer : layers) {
    WEFT_ASSIGN_OR_RETURN(LinearWeights weights, ReadLinear(layer, bits, config, reader));
    if (!run.empty() && !CanJoin(run.back(), weights)) {
      fused.push_back(Join(run));
      run.clear();
    }
    run.push_back(std::move(weights));
  }
  fused.push_back(Join(run));
  return fused;
}

}  // namespace weft
