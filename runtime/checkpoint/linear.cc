#include "runtime/checkpoint/linear.h"

#include <algorithm>
#include <array>
#include <utility>
#include <variant>

#include "runtime/base/status.h"
#include "runtime/checkpoint/formats/formats.h"
#include "runtime/checkpoint/quantize.h"

namespace weft {
namespace {

// In the order of WeightFormat.
constexpr std::array kReaders = {
    formats::ReadFloats,     formats::ReadGptq, formats::ReadAwq,   formats::ReadPackQuantized,
    formats::ReadGgufBlocks, formats::ReadFp8,  formats::ReadMxFp4, formats::ReadNvFp4};

absl::StatusOr<Matrix> ReadAsStored(const StoredLinear& layer, const QuantizationConfig& config,
                                    TensorReader& reader) {
  return kReaders[static_cast<size_t>(layer.format)](layer, config, reader);
}

absl::StatusOr<Matrix> ReadMatrix(const StoredLinear& layer, std::optional<int> bits,
                                  const QuantizationConfig& config, TensorReader& reader) {
  if (!bits || layer.format != WeightFormat::kFloat) return ReadAsStored(layer, config, reader);
  if (!layer.input_first) {
    const auto from_file = [&](size_t offset, std::span<std::byte> to) {
      return reader.ReadPart(*layer.weights, offset, to);
    };
    return ReadAndQuantize(layer, from_file, *bits, reader.threads());
  }
  WEFT_ASSIGN_OR_RETURN(const Matrix floats, ReadAsStored(layer, config, reader));
  const auto from_memory = [&](size_t offset, std::span<std::byte> to) {
    std::copy_n(&std::get<DenseMatrix>(floats).values[offset], to.size(), to.data());
    return absl::OkStatus();
  };
  return ReadAndQuantize(layer, from_memory, *bits, reader.threads());
}

absl::StatusOr<LinearWeights> ReadLinear(const StoredLinear& layer, std::optional<int> bits,
                                         const QuantizationConfig& config, TensorReader& reader) {
  LinearWeights weights;
  WEFT_ASSIGN_OR_RETURN(weights.matrix, ReadMatrix(layer, bits, config, reader));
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

}  // namespace

absl::StatusOr<std::vector<LinearWeights>> ReadFused(std::span<const StoredLinear> layers,
                                                     std::optional<int> bits,
                                                     const QuantizationConfig& config,
                                                     TensorReader& reader) {
  std::vector<LinearWeights> fused;
  std::vector<LinearWeights> run;
  for (const StoredLinear& layer : layers) {
    WEFT_ASSIGN_OR_RETURN(LinearWeights weights, ReadLinear(layer, bits, config, reader));
    Select(layer.selection, weights);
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
