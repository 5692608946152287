#include "runtime/checkpoint/layer_finder.h"

#include <algorithm>
#include <array>
#include <initializer_list>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/base/field_error.h"

namespace weft {
namespace {

int64_t WordsFor(int64_t values, int bits) { return CeilDiv<int64_t>(values * bits, 32); }

// The width at which `values` fill `words`. If none does, a shape check will refuse `otherwise`.
int WidthOf(int values, int64_t words, std::initializer_list<int> widths, int otherwise) {
  const int* width =
      std::ranges::find_if(widths, [&](int bits) { return WordsFor(values, bits) == words; });
  return WordsFor(values, otherwise) == words || width == widths.end() ? otherwise : *width;
}

// Constants that older versions of transformers saved along with the weights.
bool IsStrayBuffer(const std::string& name) {
  constexpr std::array kEndings = {".rotary_emb.inv_freq",   ".rotary_emb.cos_cached",
                                   ".rotary_emb.sin_cached", ".attn.bias",
                                   ".attn.masked_bias",      ".attn.embed_positions"};
  return std::ranges::any_of(kEndings, [&](const char* ending) { return name.ends_with(ending); });
}

}  // namespace

const StoredTensor* LayerFinder::Optional(const std::string& name, Kind kind,
                                          const std::vector<int64_t>& shape) {
  const StoredTensor* tensor = checkpoint_.Find(name);
  if (tensor == nullptr) return nullptr;
  claimed_.insert(name);
  if (tensor->type.starts_with("F8")) {
    status_.Update(
        tensor->Error("is FP8, which Weft does not read; use a 16-bit or integer model"));
  } else if (kind == Kind::kFloat ? !tensor->float_type() : tensor->type != "I32") {
    status_.Update(tensor->Error(absl::StrCat("has type ", Quoted(tensor->type), ", but must be ",
                                              kind == Kind::kFloat ? "F16, BF16 or F32" : "I32")));
  } else if (tensor->shape != shape) {
    status_.Update(tensor->Error(absl::StrCat(
        "has shape [", absl::StrJoin(tensor->shape, ", "), "], but config.json calls for [",
        absl::StrJoin(shape, ", "), "]; check that both files are of the same model")));
  }
  return tensor;
}

const StoredTensor* LayerFinder::Required(const std::string& name, Kind kind,
                                          const std::vector<int64_t>& shape) {
  const StoredTensor* tensor = Optional(name, kind, shape);
  if (tensor == nullptr) {
    status_.Update(absl::InvalidArgumentError(
        absl::StrCat(checkpoint_.source(), ": no tensor ", Quoted(name),
                     "; check that the weights are complete, and of the model in config.json")));
  }
  return tensor;
}

int64_t LayerFinder::Extent(const std::string& name, int axis) const {
  const StoredTensor* tensor = checkpoint_.Find(name);
  return tensor != nullptr && axis < tensor->shape.size() ? tensor->shape[axis] : 0;
}

int LayerFinder::CountGroups(const std::string& scales, int axis, int inputs) const {
  return static_cast<int>(std::clamp<int64_t>(Extent(scales, axis), 1, inputs));
}

const StoredTensor* LayerFinder::Vector(const std::string& name, int size) {
  return Required(name, Kind::kFloat, {size});
}

bool LayerFinder::HasLinear(const std::string& module) const {
  return std::ranges::any_of(std::array{".weight", ".qweight", ".weight_packed"},
                             [&](const char* part) { return checkpoint_.Find(module + part); });
}

StoredLinear LayerFinder::FloatLinear(const std::string& module, int inputs, int outputs) {
  StoredLinear layer{.inputs = inputs, .outputs = outputs};
  layer.weights = Required(module + ".weight", Kind::kFloat, {outputs, inputs});
  if (status_.ok()) layer.dtype = *layer.weights->float_type();
  return layer;
}

StoredLinear LayerFinder::Linear(const std::string& module, int inputs, int outputs, bool biased) {
  const WeightFormat format = checkpoint_.quantization().format;
  StoredLinear layer{.inputs = inputs, .outputs = outputs, .format = format};
  const StoredTensor* codes = checkpoint_.Find(module + ".qweight");
  if (codes == nullptr) codes = checkpoint_.Find(module + ".weight_packed");
  if (codes == nullptr) {
    layer = FloatLinear(module, inputs, outputs);
  } else if (format == WeightFormat::kGptq) {
    FindGptq(module, layer);
  } else if (format == WeightFormat::kAwq) {
    FindAwq(module, layer);
  } else if (format == WeightFormat::kCompressedTensors) {
    FindCompressedTensors(module, layer);
  } else {
    status_.Update(
        codes->Error("is quantized, but no settings say how; add the model's "
                     "quantize_config.json, or its quantization_config to config.json"));
  }
  if (codes != nullptr && status_.ok()) FindGroupSize(layer);
  layer.biased = biased;
  layer.bias = biased ? Vector(module + ".bias", outputs)
                      : Optional(module + ".bias", Kind::kFloat, {outputs});
  return layer;
}

void LayerFinder::FindGptq(const std::string& module, StoredLinear& layer) {
  layer.bits = WidthOf(layer.inputs, Extent(module + ".qweight", 0), {2, 3, 4, 8},
                       checkpoint_.quantization().bits);
  layer.groups = CountGroups(module + ".scales", 0, layer.inputs);
  layer.weights = Required(module + ".qweight", Kind::kWords,
                           {WordsFor(layer.inputs, layer.bits), layer.outputs});
  layer.zeros = Required(module + ".qzeros", Kind::kWords,
                         {layer.groups, WordsFor(layer.outputs, layer.bits)});
  layer.scales = Required(module + ".scales", Kind::kFloat, {layer.groups, layer.outputs});
  layer.group_of_input = Optional(module + ".g_idx", Kind::kWords, {layer.inputs});
}

void LayerFinder::FindAwq(const std::string& module, StoredLinear& layer) {
  layer.bits = 4;
  layer.groups = CountGroups(module + ".scales", 0, layer.inputs);
  const int64_t words = WordsFor(layer.outputs, layer.bits);
  layer.weights = Required(module + ".qweight", Kind::kWords, {layer.inputs, words});
  layer.zeros = Required(module + ".qzeros", Kind::kWords, {layer.groups, words});
  layer.scales = Required(module + ".scales", Kind::kFloat, {layer.groups, layer.outputs});
}

void LayerFinder::FindCompressedTensors(const std::string& module, StoredLinear& layer) {
  const QuantizationConfig& config = checkpoint_.quantization();
  layer.bits = WidthOf(layer.inputs, Extent(module + ".weight_packed", 1), {4, 8}, config.bits);
  layer.groups = CountGroups(module + ".weight_scale", 1, layer.inputs);
  layer.weights = Required(module + ".weight_packed", Kind::kWords,
                           {layer.outputs, WordsFor(layer.inputs, layer.bits)});
  layer.scales = Required(module + ".weight_scale", Kind::kFloat, {layer.outputs, layer.groups});
  const std::string zeros = module + ".weight_zero_point";
  if (config.asymmetric || checkpoint_.Find(zeros) != nullptr) {
    layer.zeros =
        Required(zeros, Kind::kWords, {WordsFor(layer.outputs, layer.bits), layer.groups});
  }
  layer.group_of_input = Optional(module + ".weight_g_idx", Kind::kWords, {layer.inputs});
  claimed_.insert(module + ".weight_shape");
}

// With a short last group, the number of groups alone does not give their size.
void LayerFinder::FindGroupSize(StoredLinear& layer) {
  const QuantizationConfig& config = checkpoint_.quantization();
  std::set<int> sizes = config.group_sizes;
  sizes.insert(config.module_group_sizes.begin(), config.module_group_sizes.end());
  std::vector<int> fitting;
  for (const int size : sizes) {
    if (CeilDiv(layer.inputs, size) == layer.groups) fitting.push_back(size);
  }
  if (layer.groups == 1) fitting = {layer.inputs};
  if (fitting.size() == 1) layer.group_size = fitting[0];
  if (layer.group_of_input != nullptr || layer.groups == 1) return;
  if (config.act_order) {
    status_.Update(
        layer.weights->Error("is in activation order, the settings say, but has no "
                             "g_idx; correct the settings or download it again"));
  } else if (layer.group_size == 0) {
    status_.Update(layer.scales->Error(
        absl::StrCat("has ", layer.groups, " groups for ", layer.inputs,
                     " inputs, which the settings' group_size does not explain; correct it")));
  }
}

absl::Status LayerFinder::Finish() const {
  if (!status_.ok()) return status_;
  for (const auto& [name, tensor] : checkpoint_.tensors()) {
    if (!claimed_.contains(name) && !IsStrayBuffer(name)) {
      return tensor->Error(
          "has no place in the model that config.json describes, and leaving it "
          "out could change the answers; this variant is not supported");
    }
  }
  return absl::OkStatus();
}

}  // namespace weft
