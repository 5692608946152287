#include "server/kserve/tensors.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "runtime/base/field_error.h"
#include "runtime/base/status.h"

namespace weft::kserve {
namespace {

static_assert(std::endian::native == std::endian::little, "as raw contents are");

using Input = inference::ModelInferRequest::InferInputTensor;

// No input is a long list, and these are read on a network thread.
constexpr int kMaxInputs = 64;
constexpr int64_t kMaxElements = 1024;

template <typename... Words>
absl::Status Invalid(const Input& input, const Words&... words) {
  return absl::InvalidArgumentError(absl::StrCat("input ", Quoted(input.name()), words...));
}

absl::StatusOr<size_t> ElementCount(const Input& input) {
  int64_t count = 1;
  for (const int64_t length : input.shape()) {
    if (length < 0 || length > kMaxElements || count * length > kMaxElements) {
      return Invalid(input, " must have a shape of 0 to ", kMaxElements, " elements");
    }
    count *= length;
  }
  return count;
}

absl::Status Mismatch(const Input& input, size_t count) {
  return Invalid(input, " does not hold the ", count, " elements of ", input.datatype(),
                 " that its shape asks for");
}

template <typename T>
bool TakeRaw(std::string_view& raw, T& value) {
  if (raw.size() < sizeof value) return false;
  raw.copy(reinterpret_cast<char*>(&value), sizeof value);
  raw.remove_prefix(sizeof value);
  return true;
}

absl::StatusOr<Tensor> ReadTexts(const Input& input, const std::string* raw, size_t count) {
  Tensor tensor;
  if (raw == nullptr) {
    const auto& typed = input.contents().bytes_contents();
    if (typed.size() != count) return Mismatch(input, count);
    tensor.texts.assign(typed.begin(), typed.end());
    return tensor;
  }
  std::string_view rest = *raw;
  while (tensor.texts.size() < count) {
    uint32_t size = 0;
    if (!TakeRaw(rest, size) || size > rest.size()) return Mismatch(input, count);
    tensor.texts.emplace_back(rest.substr(0, size));
    rest.remove_prefix(size);
  }
  if (!rest.empty()) return Mismatch(input, count);
  return tensor;
}

// A NaN would become null, which means unset. As a text it is refused.
template <typename T>
Json ToJson(T number) {
  const Json json(number);
  return json.text() == "null" ? Json("NaN") : json;
}

template <typename T, typename Typed>
absl::StatusOr<Tensor> ReadNumbers(const Input& input, const std::string* raw, size_t count,
                                   const Typed& typed) {
  if (raw ? raw->size() != count * sizeof(T) : typed.size() != count) return Mismatch(input, count);
  Tensor tensor;
  if (raw == nullptr) {
    for (const auto number : typed) tensor.numbers.push_back(ToJson(number));
    return tensor;
  }
  std::string_view rest = *raw;
  for (T number{}; TakeRaw(rest, number);) tensor.numbers.push_back(ToJson(number));
  return tensor;
}

absl::StatusOr<Tensor> ReadTensor(const Input& input, const std::string* raw) {
  WEFT_ASSIGN_OR_RETURN(const size_t count, ElementCount(input));
  const std::string& type = input.datatype();
  const inference::InferTensorContents& typed = input.contents();
  const auto as = [&]<typename T>(T /*element*/, const auto& contents) {
    return ReadNumbers<T>(input, raw, count, contents);
  };
  if (type == "BYTES") return ReadTexts(input, raw, count);
  if (type == "BOOL") return as(uint8_t{}, typed.bool_contents());
  if (type == "INT8") return as(int8_t{}, typed.int_contents());
  if (type == "INT16") return as(int16_t{}, typed.int_contents());
  if (type == "INT32") return as(int32_t{}, typed.int_contents());
  if (type == "INT64") return as(int64_t{}, typed.int64_contents());
  if (type == "UINT8") return as(uint8_t{}, typed.uint_contents());
  if (type == "UINT16") return as(uint16_t{}, typed.uint_contents());
  if (type == "UINT32") return as(uint32_t{}, typed.uint_contents());
  if (type == "UINT64") return as(uint64_t{}, typed.uint64_contents());
  if (type == "FP32") return as(float{}, typed.fp32_contents());
  if (type == "FP64") return as(double{}, typed.fp64_contents());
  return Invalid(input, " has the datatype ", Quoted(type), ", which is not supported");
}

// False if the rows differ.
template <typename T, typename Key>
bool KeepFirstRow(std::vector<T>& elements, size_t rows, Key key) {
  const auto width = static_cast<std::ptrdiff_t>(elements.size() / rows);
  const bool repeats = std::ranges::equal(elements.begin() + width, elements.end(),
                                          elements.begin(), elements.end() - width, {}, key, key);
  elements.resize(width);
  return repeats;
}

}  // namespace

absl::StatusOr<Tensors> ReadTensors(const inference::ModelInferRequest& request) {
  const int inputs = request.inputs_size();
  const int raws = request.raw_input_contents_size();
  if (inputs > kMaxInputs) {
    return absl::InvalidArgumentError(
        absl::StrCat("inputs has ", inputs, " entries; the limit is ", kMaxInputs));
  }
  if (raws != 0 && raws != inputs) {
    return absl::InvalidArgumentError(
        absl::StrCat("raw_input_contents has ", raws,
                     " entries; it must have none, or one for each of the ", inputs, " inputs"));
  }
  Tensors tensors;
  for (int index = 0; index < inputs; ++index) {
    const Input& input = request.inputs(index);
    if (tensors.contains(input.name())) return Invalid(input, " is given twice");
    WEFT_ASSIGN_OR_RETURN(tensors[input.name()],
                          ReadTensor(input, raws ? &request.raw_input_contents(index) : nullptr));
    if (input.shape_size() > 1) tensors[input.name()].rows = input.shape(0);
  }
  return tensors;
}

absl::Status KeepOneRow(size_t batch, Tensors& tensors) {
  for (auto& [name, tensor] : tensors) {
    if (tensor.rows != batch) continue;
    if (KeepFirstRow(tensor.texts, batch, std::identity()) &&
        KeepFirstRow(tensor.numbers, batch, &Json::text)) {
      continue;
    }
    return InvalidField(Printable(name),
                        "has rows that differ; send prompts with other settings in other requests");
  }
  return absl::OkStatus();
}

}  // namespace weft::kserve
