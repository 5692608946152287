#include "runtime/checkpoint/experts.h"

#include <deque>
#include <span>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/field_error.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/linear.h"
#include "runtime/checkpoint/parallel.h"

namespace weft {
namespace {

// Fields that a format does not use are 0.
bool LookAlike(const StoredLinear& a, const StoredLinear& b) {
  return a.weights->type == b.weights->type && a.format == b.format && a.dtype == b.dtype &&
         a.bits == b.bits && a.groups == b.groups;
}

std::string DescribeForm(const StoredLinear& layer) {
  if (layer.format == WeightFormat::kFloat) return std::string(NameOf(layer.dtype));
  if (layer.format == WeightFormat::kGguf) return layer.weights->type;
  return absl::StrCat(NameOf(layer.format), " of ", layer.bits, " bits in ", layer.groups,
                      layer.groups == 1 ? " group" : " groups");
}

absl::Status Disagreement(const StoredLinear& layer, const std::string& problem) {
  return layer.weights->Error(
      problem + "; Weft needs all the experts of a layer to be quantized in the same way");
}

// One layer of a stack. It points into `slices`.
StoredLinear LayerOf(StoredLinear layer, size_t index, std::deque<StoredTensor>& slices) {
  layer.stack = 0;
  for (const StoredTensor** tensor :
       {&layer.weights, &layer.scales, &layer.zeros, &layer.group_of_input, &layer.multiplier,
        &layer.divisor, &layer.bias}) {
    if (*tensor != nullptr) *tensor = &slices.emplace_back((*tensor)->Slice(index));
  }
  return layer;
}

// `layers` is one stack, or has equally many parts for each of the experts.
absl::StatusOr<std::vector<LinearWeights>> ReadEach(std::span<const StoredLinear> layers,
                                                    size_t experts, std::optional<int> bits,
                                                    const QuantizationConfig& config,
                                                    TensorReader& reader) {
  const size_t parts = layers[0].stack > 0 ? 0 : layers.size() / experts;
  std::vector<LinearWeights> all(experts);
  WEFT_RETURN_IF_ERROR(ForEachPiece(reader.threads(), experts, 1, [&](size_t expert, size_t) {
    std::deque<StoredTensor> slices;
    const std::span<const StoredLinear> modules = layers.subspan(expert * parts, parts);
    std::vector<StoredLinear> own(modules.begin(), modules.end());
    if (own.empty()) own.push_back(LayerOf(layers[0], expert, slices));
    auto fused = ReadFused(own, bits, config, reader);
    if (!fused.ok()) return fused.status();
    if (fused->size() > 1) {
      return Disagreement(own.back(), "groups its inputs otherwise than its gate does");
    }
    all[expert] = std::move(fused->front());
    return absl::OkStatus();
  }));
  for (size_t expert = 1; expert < experts; ++expert) {
    if (HaveOneForm(all[0], all[expert])) continue;
    return Disagreement(layers[expert * parts], "has groups of another size than the first expert");
  }
  return all;
}

}  // namespace

absl::Status CheckExpertsAgree(const StoredExperts& stored) {
  for (const std::vector<StoredLinear>* layers : {&stored.up, &stored.down}) {
    const StoredLinear& first = layers->front();
    for (const StoredLinear& layer : *layers) {
      if (LookAlike(first, layer)) continue;
      return Disagreement(
          layer, absl::StrCat("is ", DescribeForm(layer), ", but ", Quoted(first.weights->name),
                              " is ", DescribeForm(first)));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<ExpertWeights> ReadExperts(const StoredExperts& stored, std::optional<int> bits,
                                          const QuantizationConfig& config, TensorReader& reader) {
  const size_t experts = stored.down.size() * stored.down[0].count();
  ExpertWeights weights;
  WEFT_ASSIGN_OR_RETURN(weights.up, ReadEach(stored.up, experts, bits, config, reader));
  WEFT_ASSIGN_OR_RETURN(weights.down, ReadEach(stored.down, experts, bits, config, reader));
  return weights;
}

}  // namespace weft
