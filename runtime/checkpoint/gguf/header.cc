#include "runtime/checkpoint/gguf/header.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <set>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/field_error.h"
#include "runtime/base/json_tree.h"
#include "runtime/base/status.h"
#include "runtime/checkpoint/gguf/types.h"

namespace weft::gguf {
namespace {

// Gemma 4's header is 16 MB, with 1.3 million values. A value takes about 60 bytes of memory.
constexpr uint64_t kMostHeaderBytes = uint64_t{128} << 20;
constexpr uint64_t kMostValues = uint64_t{1} << 22;
constexpr uint64_t kMostKeysOrTensors = 1 << 16;
constexpr uint32_t kMostAxes = 4;
constexpr int kMostAlignment = 1 << 20;
constexpr uint64_t kFirstReadBytes = 1 << 20;

enum ValueType : uint32_t {
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kF32,
  kBool,
  kText,
  kList,
  kU64,
  kI64,
  kF64
};

// The first problem sticks, and all that is read after it is zero or empty.
class Cursor {
 public:
  Cursor(ByteSource read, uint64_t file_bytes, const std::string& source)
      : read_(read), file_bytes_(file_bytes), source_(source) {}

  const absl::Status& status() const { return status_; }
  bool ok() const { return status_.ok(); }
  uint64_t position() const { return position_; }

  void Refuse(const std::string& problem) {
    status_.Update(absl::InvalidArgumentError(absl::StrCat(source_, ": ", problem)));
  }
  void RefuseAsDamaged(const std::string& problem) {
    status_.Update(DamagedFile(source_, problem));
  }

  // Valid until the next call.
  std::string_view Bytes(uint64_t count) {
    if (count > file_bytes_ - position_) RefuseAsDamaged("truncated: it ends inside its header");
    if (ok() && count > kMostHeaderBytes - position_) {
      Refuse(absl::StrCat("its header is over the limit of ", kMostHeaderBytes >> 20, " MiB"));
    }
    if (ok() && position_ + count > held_.size()) {
      const size_t old = held_.size();
      held_.resize(std::min(file_bytes_, std::max({position_ + count, 2 * old, kFirstReadBytes})));
      status_ = read_(old, std::as_writable_bytes(std::span(held_)).subspan(old));
    }
    if (!ok()) return {};
    position_ += count;
    return std::string_view(held_).substr(position_ - count, count);
  }

  template <typename T>
  T Number() {
    T value = 0;
    Bytes(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  std::string Text() { return std::string(Bytes(Number<uint64_t>())); }

  uint64_t Count(const char* of, uint64_t most) {
    const auto count = Number<uint64_t>();
    if (count > most) Refuse(absl::StrCat("it has ", count, " ", of, "; the limit is ", most));
    return ok() ? count : 0;
  }

 private:
  ByteSource read_;
  uint64_t file_bytes_;
  const std::string& source_;
  std::string held_;
  uint64_t position_ = 0;
  absl::Status status_;
};

void ReadMagic(Cursor& in) {
  if (in.Bytes(4) != "GGUF") {
    in.Refuse("not a GGUF file; name one, or the folder that has config.json");
  }
  const auto version = in.Number<uint32_t>();
  if (version != 0 && version % (1 << 24) == 0) {
    in.Refuse("it is big-endian; use the usual little-endian file");
  } else if (version != 2 && version != 3) {
    in.Refuse(absl::StrCat("it has version ", version, " of GGUF, and Weft reads 2 and 3"));
  }
}

JsonNode ReadScalar(Cursor& in, uint32_t type, const std::string& key) {
  switch (type) {
    case kU8:
      return {int64_t{in.Number<uint8_t>()}};
    case kI8:
      return {int64_t{in.Number<int8_t>()}};
    case kU16:
      return {int64_t{in.Number<uint16_t>()}};
    case kI16:
      return {int64_t{in.Number<int16_t>()}};
    case kU32:
      return {int64_t{in.Number<uint32_t>()}};
    case kI32:
      return {int64_t{in.Number<int32_t>()}};
    case kF32:
      return {double{in.Number<float>()}};
    case kBool:
      return {in.Number<uint8_t>() != 0};
    case kText:
      return {in.Text()};
    case kI64:
      return {in.Number<int64_t>()};
    case kF64:
      return {in.Number<double>()};
    case kU64: {
      const auto value = in.Number<uint64_t>();
      return std::in_range<int64_t>(value) ? JsonNode{static_cast<int64_t>(value)}
                                           : JsonNode{value};
    }
    case kList:
      in.Refuse(
          absl::StrCat("key ", Quoted(key), " holds lists in a list, which Weft does not read"));
      return {};
    default:
      in.RefuseAsDamaged(absl::StrCat("key ", Quoted(key), " has the unknown type ", type));
      return {};
  }
}

JsonNode ReadMetadata(Cursor& in, uint64_t keys) {
  JsonNode::Object object;
  std::set<std::string> seen;
  uint64_t values = 0;
  while (object.members.size() < keys && in.ok()) {
    auto& [key, node, was_read] = object.members.emplace_back(JsonNode::Member{in.Text()});
    if (!seen.insert(key).second) in.RefuseAsDamaged("it has the key " + Quoted(key) + " twice");
    const auto type = in.Number<uint32_t>();
    if (type != kList) {
      node = ReadScalar(in, type, key);
      continue;
    }
    const auto item_type = in.Number<uint32_t>();
    const uint64_t count = in.Count("values in one list", kMostValues);
    values += count;
    if (values > kMostValues)
      in.Refuse(absl::StrCat("its lists have over ", kMostValues, " values"));
    auto& items = node.value.emplace<JsonNode::List>();
    while (items.size() < count && in.ok()) items.push_back(ReadScalar(in, item_type, key));
  }
  object.Index();
  return {std::move(object)};
}

StoredTensor ReadTensor(Cursor& in) {
  StoredTensor tensor{.name = in.Text()};
  const std::string named = "tensor " + Quoted(tensor.name);
  const auto axes = in.Number<uint32_t>();
  if (axes == 0 || axes > kMostAxes)
    in.RefuseAsDamaged(absl::StrCat(named, " has ", axes, " axes"));
  int64_t weights = 1;
  for (uint32_t axis = 0; axis < axes && in.ok(); ++axis) {
    const auto size = in.Number<int64_t>();
    if (size <= 0 || __builtin_mul_overflow(weights, size, &weights) || weights >> 48 != 0) {
      in.RefuseAsDamaged(absl::StrCat(named, " has an axis of size ", size));
    }
    tensor.shape.insert(tensor.shape.begin(), size);
  }
  const TensorType type = TypeWithId(in.Number<uint32_t>());
  tensor.offset = in.Number<uint64_t>();
  if (type.bytes == 0) {
    in.Refuse(
        absl::StrCat(named, " has the type ", type.name,
                     ", which Weft does not read; use a file in Q4_K_M, Q5_K_M, Q6_K or Q8_0"));
  } else if (in.ok() && tensor.shape.back() % type.weights != 0) {
    in.RefuseAsDamaged(absl::StrCat(named, " has rows of ", tensor.shape.back(),
                                    " weights, but a block of ", type.name, " has ", type.weights));
  }
  if (!in.ok()) return {};
  tensor.type = type.name;
  tensor.bytes = weights / type.weights * type.bytes;
  return tensor;
}

void CheckPlaces(Cursor& in, std::vector<StoredTensor>& tensors, uint64_t alignment,
                 uint64_t data_bytes) {
  std::ranges::stable_sort(tensors, {}, &StoredTensor::offset);
  uint64_t end = 0;
  for (const StoredTensor& tensor : tensors) {
    if (tensor.offset > data_bytes || tensor.bytes > data_bytes - tensor.offset) {
      return in.RefuseAsDamaged("truncated: it ends before tensor " + Quoted(tensor.name) +
                                " does");
    }
    if (tensor.offset != RoundUp(end, alignment)) {
      return in.RefuseAsDamaged("tensor " + Quoted(tensor.name) +
                                " does not start where the one before it ends");
    }
    end = tensor.offset + tensor.bytes;
  }
}

}  // namespace

absl::StatusOr<Header> ReadHeader(ByteSource read, uint64_t file_bytes, const std::string& source) {
  Cursor in(read, file_bytes, source);
  ReadMagic(in);
  const uint64_t tensors = in.Count("tensors", kMostKeysOrTensors);
  const uint64_t keys = in.Count("keys", kMostKeysOrTensors);
  Header header{JsonField::FromTree(ReadMetadata(in, keys), source)};
  while (header.tensors.size() < tensors && in.ok()) header.tensors.push_back(ReadTensor(in));
  WEFT_RETURN_IF_ERROR(in.status());

  const JsonField given = header.metadata["general.alignment"];
  const uint64_t alignment = given.Integer(1, kMostAlignment).value_or(32);
  if (!std::has_single_bit(alignment)) given.RefuseValue("it must be a power of two");
  WEFT_RETURN_IF_ERROR(header.metadata.status());
  header.data_start = RoundUp(in.position(), alignment);
  CheckPlaces(in, header.tensors, alignment, file_bytes - std::min(file_bytes, header.data_start));
  WEFT_RETURN_IF_ERROR(in.status());
  return header;
}

}  // namespace weft::gguf
