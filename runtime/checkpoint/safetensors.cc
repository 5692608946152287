#include "runtime/checkpoint/safetensors.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/base/json.h"
#include "runtime/base/status.h"

namespace weft {
namespace {

// 48 layers of 128 GPTQ experts in one file need about 10 MB. Parsed JSON takes many times its
// length in memory.
constexpr uint64_t kLongestHeader = uint64_t{64} << 20;
constexpr size_t kMostDimensions = 8;

// Nothing for a type that is not read here, such as a 4-bit float.
std::optional<uint64_t> ElementBytes(std::string_view type) {
  if (type == "F64" || type == "I64" || type == "U64") return 8;
  if (type == "F32" || type == "I32" || type == "U32") return 4;
  if (type == "F16" || type == "BF16" || type == "I16" || type == "U16") return 2;
  if (type == "I8" || type == "U8" || type == "BOOL" || type.starts_with("F8_")) return 1;
  return std::nullopt;
}

bool ShapeFitsBytes(const StoredTensor& tensor) {
  const std::optional<uint64_t> element_bytes = ElementBytes(tensor.type);
  uint64_t bytes = element_bytes.value_or(1);
  for (const int64_t size : tensor.shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) return false;
  }
  return tensor.shape.size() <= kMostDimensions && (!element_bytes || bytes == tensor.bytes);
}

StoredTensor ParseEntry(const JsonField& entry) {
  StoredTensor tensor{.name = std::string(entry.name())};
  entry["dtype"].Read(tensor.type);
  if (tensor.type.empty()) entry["dtype"].RefuseValue("it must name a type");
  entry["shape"].Read(tensor.shape);
  const std::vector<int64_t> range = entry["data_offsets"].Or(std::vector<int64_t>());
  if (range.size() != 2 || range[0] < 0 || range[1] < range[0]) {
    entry["data_offsets"].RefuseValue("it must be a start and an end, in that order");
    return tensor;
  }
  tensor.offset = range[0];
  tensor.bytes = range[1] - range[0];
  if (!ShapeFitsBytes(tensor)) {
    entry["shape"].RefuseValue(
        absl::StrCat("it does not describe the tensor's ", tensor.bytes, " bytes"));
  }
  return tensor;
}

}  // namespace

absl::StatusOr<std::vector<StoredTensor>> ParseSafetensorsHeader(std::string_view header,
                                                                 uint64_t data_bytes,
                                                                 const std::string& source) {
  WEFT_ASSIGN_OR_RETURN(const JsonField entries, JsonField::ParseFile(header, source));
  std::vector<StoredTensor> tensors;
  for (const JsonField& entry : entries.members()) {
    if (entry.name() != "__metadata__") tensors.push_back(ParseEntry(entry));
    WEFT_RETURN_IF_ERROR(entries.status());
  }
  std::ranges::sort(tensors, {}, [](const StoredTensor& tensor) {
    return std::tuple(tensor.offset, tensor.bytes);
  });
  uint64_t end = 0;
  for (const StoredTensor& tensor : tensors) {
    if (tensor.offset != end) {
      return DamagedFile(source, absl::StrCat("tensor ", Quoted(tensor.name),
                                              " does not start where the one before it ends"));
    }
    end += tensor.bytes;
  }
  if (end != data_bytes) {
    return DamagedFile(
        source, absl::StrCat(end > data_bytes ? "truncated" : "too long", ": it holds ", data_bytes,
                             " bytes of tensors, and its header lists ", end));
  }
  return tensors;
}

absl::StatusOr<std::unique_ptr<TensorFile>> OpenSafetensors(const std::filesystem::path& path) {
  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<TensorFile> file, TensorFile::Open(path));
  uint64_t header_bytes = 0;
  WEFT_RETURN_IF_ERROR(file->ReadAt(0, std::as_writable_bytes(std::span(&header_bytes, 1))));
  if (header_bytes > kLongestHeader) {
    return DamagedFile(file->path(), absl::StrCat("not a safetensors file: its header would be ",
                                                  header_bytes, " bytes long"));
  }
  std::string header(header_bytes, '\0');
  WEFT_RETURN_IF_ERROR(
      file->ReadAt(sizeof header_bytes, std::as_writable_bytes(std::span(header))));
  const uint64_t data_start = sizeof header_bytes + header_bytes;
  WEFT_ASSIGN_OR_RETURN(std::vector<StoredTensor> tensors,
                        ParseSafetensorsHeader(header, file->size() - data_start, file->path()));
  file->SetTensors(std::move(tensors), data_start);
  return file;
}

}  // namespace weft
