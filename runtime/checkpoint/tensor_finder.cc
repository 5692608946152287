#include "runtime/checkpoint/tensor_finder.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/base/field_error.h"
#include "runtime/checkpoint/gguf/tensors.h"

namespace weft {
namespace {

bool EndsWithOneOf(std::string_view name, std::initializer_list<std::string_view> endings) {
  return std::ranges::any_of(endings, [&](auto ending) { return name.ends_with(ending); });
}

// Constants that older versions of transformers saved along with the weights.
bool IsStrayBuffer(std::string_view name) {
  return EndsWithOneOf(name,
                       {".rotary_emb.inv_freq", ".rotary_emb.cos_cached", ".rotary_emb.sin_cached",
                        ".attn.bias", ".attn.masked_bias", ".attn.embed_positions"});
}

// These say how to round attention's operands to FP8, which Weft never does. A checkpoint whose
// weights are floats may have them too.
bool IsScaleOfAttention(std::string_view name) {
  return EndsWithOneOf(name, {".q_scale", ".k_scale", ".v_scale", ".kv_scale", ".prob_scale"});
}

// Likewise, for the inputs and outputs of a quantized layer.
bool IsScaleOfActivations(std::string_view name) {
  return EndsWithOneOf(name, {".input_scale", ".input_global_scale", ".output_scale",
                              ".activation_scale", "_activation_scale"});
}

// "A, B or C"
std::string OneOf(TensorTypes types) {
  std::string text;
  for (const std::string_view& type : types) {
    if (!text.empty()) text += &type + 1 == types.end() ? " or " : ", ";
    text += type;
  }
  return text;
}

}  // namespace

const StoredTensor* TensorFinder::Optional(const std::string& name, TensorTypes types,
                                           const TensorShape& shape) {
  const StoredTensor* tensor = checkpoint_.Find(name);
  if (tensor == nullptr) return nullptr;
  claimed_.insert(tensor);
  if (std::ranges::count(types, tensor->type) == 0) {
    Refuse(tensor->Error(
        absl::StrCat("has type ", Quoted(tensor->type), ", but must be ", OneOf(types))));
  } else if (tensor->shape != shape) {
    Refuse(tensor->Error(absl::StrCat(
        "has shape [", absl::StrJoin(tensor->shape, ", "), "], but ", Settings(), " calls for [",
        absl::StrJoin(shape, ", "), "]",
        checkpoint_.is_gguf() ? "" : "; check that both files are of the same model")));
  }
  return tensor;
}

const StoredTensor* TensorFinder::Required(const std::string& name, TensorTypes types,
                                           const TensorShape& shape) {
  const StoredTensor* tensor = Optional(name, types, shape);
  if (tensor == nullptr && ok()) {
    Refuse(absl::InvalidArgumentError(
        absl::StrCat(checkpoint_.source(), ": no tensor ",
                     Quoted(checkpoint_.is_gguf() ? gguf::UsualNameOf(name) : name),
                     "; check that the weights are complete, and of the model in ", Settings())));
  }
  return tensor;
}

const StoredTensor* TensorFinder::Vector(const std::string& name, int size) {
  return Required(name, kFloatTypes, {size});
}

const StoredTensor* TensorFinder::Number(const std::string& name, int stack) {
  const StoredTensor* tensor = checkpoint_.Find(name);
  TensorShape shape = stack > 0 ? TensorShape{stack} : TensorShape();
  if (tensor != nullptr) shape.resize(std::max(shape.size(), tensor->shape.size()), 1);
  return Required(name, kFloatTypes, shape);
}

absl::Status TensorFinder::Finish(std::span<const std::string> unused_prefixes) const {
  if (!status_.ok()) return status_;
  const bool quantized = checkpoint_.quantization().format != WeightFormat::kFloat;
  for (const auto& entry : checkpoint_.tensors()) {
    const std::string& name = entry.first;
    const auto starts_it = [&](const std::string& prefix) { return name.starts_with(prefix); };
    if (claimed_.contains(&entry.second) || IsStrayBuffer(name) || IsScaleOfAttention(name) ||
        (quantized && IsScaleOfActivations(name)) ||
        std::ranges::any_of(unused_prefixes, starts_it)) {
      continue;
    }
    return entry.second.Error(absl::StrCat(
        "has no place in the model that ", Settings(),
        " describes, and leaving it out could change the answers; this variant is not supported"));
  }
  return absl::OkStatus();
}

}  // namespace weft
