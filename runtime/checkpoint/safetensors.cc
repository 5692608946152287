#include "runtime/checkpoint/safetensors.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <system_error>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/check.h"
#include "runtime/base/json.h"
#include "runtime/base/status.h"

namespace weft {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are used as the file has them");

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

absl::Status Damaged(const std::string& source, const std::string& problem) {
  return absl::DataLossError(absl::StrCat(source, ": ", problem, "; download it again"));
}

}  // namespace

std::optional<DType> StoredTensor::float_type() const {
  if (type == "F32") return DType::kF32;
  if (type == "F16") return DType::kF16;
  if (type == "BF16") return DType::kBF16;
  return std::nullopt;
}

StoredTensor StoredTensor::Slice(size_t index) const {
  const uint64_t size = bytes / shape.at(0);
  return {.name = absl::StrCat(name, "[", index, "]"),
          .type = type,
          .shape = {shape.begin() + 1, shape.end()},
          .offset = offset + index * size,
          .bytes = size,
          .file = file};
}

absl::Status StoredTensor::Error(const std::string& problem) const {
  return absl::InvalidArgumentError(
      absl::StrCat(file->path(), ": tensor ", Quoted(name), " ", problem));
}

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
      return Damaged(source, absl::StrCat("tensor ", Quoted(tensor.name),
                                          " does not start where the one before it ends"));
    }
    end += tensor.bytes;
  }
  if (end != data_bytes) {
    return Damaged(
        source, absl::StrCat(end > data_bytes ? "truncated" : "too long", ": it holds ", data_bytes,
                             " bytes of tensors, and its header lists ", end));
  }
  return tensors;
}

absl::StatusOr<std::unique_ptr<SafetensorsFile>> SafetensorsFile::Open(
    const std::filesystem::path& path) {
  auto file = std::make_unique<SafetensorsFile>(path);
  WEFT_RETURN_IF_ERROR(file->ReadHeader());
  return file;
}

SafetensorsFile::~SafetensorsFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::Status SafetensorsFile::ReadHeader() {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  descriptor_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat about = {};
  if (descriptor_ < 0 || fstat(descriptor_, &about) != 0) return SystemError();
  if (!S_ISREG(about.st_mode)) return absl::InvalidArgumentError(path_ + ": not a regular file");

  std::array<char, 8> start;
  WEFT_RETURN_IF_ERROR(ReadAt(0, std::as_writable_bytes(std::span(start))));
  if (std::string_view(start.data(), start.size()) == "version ") {
    return absl::NotFoundError(path_ + ": a Git LFS pointer, not the weights; run `git lfs pull`");
  }
  const auto header_bytes = std::bit_cast<uint64_t>(start);
  if (header_bytes > kLongestHeader) {
    return Damaged(path_, absl::StrCat("not a safetensors file: its header would be ", header_bytes,
                                       " bytes long"));
  }
  std::string header(header_bytes, '\0');
  WEFT_RETURN_IF_ERROR(ReadAt(start.size(), std::as_writable_bytes(std::span(header))));
  data_start_ = start.size() + header_bytes;
  WEFT_ASSIGN_OR_RETURN(tensors_,
                        ParseSafetensorsHeader(header, about.st_size - data_start_, path_));
  for (StoredTensor& tensor : tensors_) tensor.file = this;
  return absl::OkStatus();
}

absl::Status SafetensorsFile::Read(const StoredTensor& tensor, uint64_t offset,
                                   std::span<std::byte> to) const {
  WEFT_CHECK(tensor.file == this && offset + to.size() <= tensor.bytes);
  return ReadAt(data_start_ + tensor.offset + offset, to);
}

absl::Status SafetensorsFile::ReadAt(uint64_t position, std::span<std::byte> to) const {
  while (!to.empty()) {
    const ssize_t count = pread(descriptor_, to.data(), to.size(), static_cast<off_t>(position));
    if (count == 0) return Damaged(path_, absl::StrCat("truncated: it has no byte ", position));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return SystemError();
    position += count;
    to = to.subspan(count);
  }
  return absl::OkStatus();
}

absl::Status SafetensorsFile::SystemError() const {
  const int error = errno;
  if (error == ENOENT) return absl::NotFoundError(path_ + ": missing; download it again");
  return absl::FailedPreconditionError(
      absl::StrCat(path_, ": ", std::generic_category().message(error)));
}

}  // namespace weft
