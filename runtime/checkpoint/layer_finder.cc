#include "runtime/checkpoint/layer_finder.h"

#include <array>

#include "absl/strings/str_cat.h"
#include "runtime/checkpoint/formats/formats.h"
#include "runtime/checkpoint/gguf/types.h"

namespace weft {
namespace {

using formats::Module;

// In the order of WeightFormat.
constexpr std::array kFinders = {
    formats::FindFloats,     formats::FindGptq, formats::FindAwq,   formats::FindPackQuantized,
    formats::FindGgufBlocks, formats::FindFp8,  formats::FindMxFp4, formats::FindNvFp4};

// Null if the module has none.
const StoredTensor* WeightsOf(const Module& module) {
  for (const char* part : {"qweight", "weight_packed", "blocks", "weight"}) {
    if (const StoredTensor* tensor = module.Peek(part)) return tensor;
  }
  return nullptr;
}

WeightFormat FormatOf(const Module& module) {
  using enum WeightFormat;
  if (module.finder().checkpoint().is_gguf()) {
    return gguf::IsQuantized(module.TypeOf("weight")) ? kGguf : kFloat;
  }
  if (module.Peek("qweight")) return module.config().format == kAwq ? kAwq : kGptq;
  if (module.TypeOf("weight_packed") == "U8") {
    return module.TypeOf("weight_scale") == "F8_E4M3" ? kNvFp4 : kMxFp4;
  }
  if (module.Peek("weight_packed")) return kCompressedTensors;
  if (module.Peek("blocks")) return kMxFp4;
  if (module.TypeOf("weight") == "U8") return kNvFp4;
  return module.TypeOf("weight").starts_with("F8") ? kFp8 : kFloat;
}

// Tensors of one name and type can mean different things, so the settings must agree with them.
absl::Status CheckFormat(const Module& module, const StoredLinear& layer) {
  if (layer.format == WeightFormat::kFloat || layer.format == WeightFormat::kGguf)
    return absl::OkStatus();
  const StoredTensor& codes = *WeightsOf(module);
  const QuantizationConfig& config = module.config();
  if (config.format == WeightFormat::kFloat) {
    return codes.Error(
        "is quantized, but no settings say how; add the model's "
        "quantize_config.json, or its quantization_config to config.json");
  }
  if (!config.Names(layer.format)) {
    return codes.Error(absl::StrCat("looks like ", NameOf(layer.format), ", but the settings say ",
                                    NameOf(config.format),
                                    "; check that both are of the same model"));
  }
  if (layer.input_first && layer.format != WeightFormat::kMxFp4) {
    return codes.Error(absl::StrCat("is ", NameOf(layer.format),
                                    ", but Weft reads this family's stacks of experts only as "
                                    "floats or MXFP4; save a module for each expert"));
  }
  return absl::OkStatus();
}

}  // namespace

bool LayerFinder::HasLinear(const std::string& module) {
  return WeightsOf(Module(*this, module)) != nullptr;
}

StoredLinear LayerFinder::Table(const std::string& module, int inputs, int outputs) {
  if (checkpoint().is_gguf()) return Linear(module, inputs, outputs, /*biased=*/false);
  StoredLinear layer{.inputs = inputs, .outputs = outputs};
  formats::FindFloats(Module(*this, module), layer);
  return layer;
}

StoredLinear LayerFinder::Linear(const std::string& module, int inputs, int outputs, bool biased) {
  return Linear(module, {.inputs = inputs, .outputs = outputs, .biased = biased});
}

StoredLinear LayerFinder::Linear(const std::string& module, StoredLinear layer) {
  const Module tensors(*this, module, layer.stack);
  layer.format = FormatOf(tensors);
  Refuse(CheckFormat(tensors, layer));
  if (!ok()) return layer;
  kFinders[static_cast<size_t>(layer.format)](tensors, layer);
  layer.bias = layer.biased ? tensors.Required("bias", kFloatTypes, {layer.outputs})
                            : tensors.Optional("bias", kFloatTypes, {layer.outputs});
  return layer;
}

}  // namespace weft
