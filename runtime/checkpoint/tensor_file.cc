#include "runtime/checkpoint/tensor_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/check.h"
#include "runtime/base/field_error.h"
#include "runtime/base/status.h"

namespace weft {

static_assert(std::endian::native == std::endian::little, "tensors are used as the file has them");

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

StoredTensor StoredTensor::Rows(int64_t first, int64_t count) const {
  WEFT_CHECK(row_order.empty() && first >= 0 && count > 0 && first + count <= shape.at(0));
  const uint64_t row_bytes = bytes / shape[0];
  StoredTensor rows = *this;
  rows.shape[0] = count;
  rows.offset += first * row_bytes;
  rows.bytes = count * row_bytes;
  return rows;
}

StoredTensor StoredTensor::Rows(std::vector<int64_t> order) const {
  StoredTensor rows = Rows(0, std::ssize(order));
  WEFT_CHECK(std::ranges::max(order) < shape[0]);
  rows.row_order = std::move(order);
  return rows;
}

absl::Status StoredTensor::Error(const std::string& problem) const {
  return absl::InvalidArgumentError(
      absl::StrCat(file->path(), ": tensor ", Quoted(name), " ", problem));
}

absl::Status DamagedFile(const std::string& source, const std::string& problem) {
  return absl::DataLossError(absl::StrCat(source, ": ", problem, "; download it again"));
}

absl::StatusOr<std::unique_ptr<TensorFile>> TensorFile::Open(const std::filesystem::path& path) {
  auto file = std::make_unique<TensorFile>(path);
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  file->descriptor_ = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat about = {};
  if (file->descriptor_ < 0 || fstat(file->descriptor_, &about) != 0) return file->SystemError();
  if (!S_ISREG(about.st_mode)) {
    return absl::InvalidArgumentError(path.string() + ": not a regular file");
  }
  file->size_ = about.st_size;

  std::array<char, 8> start;
  WEFT_RETURN_IF_ERROR(file->ReadAt(0, std::as_writable_bytes(std::span(start))));
  if (std::string_view(start.data(), start.size()) == "version ") {
    return absl::NotFoundError(path.string() +
                               ": a Git LFS pointer, not the weights; run `git lfs pull`");
  }
  return file;
}

TensorFile::~TensorFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

void TensorFile::SetTensors(std::vector<StoredTensor> tensors, uint64_t data_start) {
  tensors_ = std::move(tensors);
  data_start_ = data_start;
  for (StoredTensor& tensor : tensors_) tensor.file = this;
}

absl::Status TensorFile::Read(const StoredTensor& tensor, uint64_t offset,
                              std::span<std::byte> to) const {
  WEFT_CHECK(tensor.file == this && offset + to.size() <= tensor.bytes);
  const uint64_t start = data_start_ + tensor.offset;
  if (tensor.row_order.empty()) return ReadAt(start + offset, to);
  const uint64_t row_bytes = tensor.bytes / tensor.row_order.size();
  while (!to.empty()) {
    const uint64_t within = offset % row_bytes;
    const size_t count = std::min(to.size(), row_bytes - within);
    WEFT_RETURN_IF_ERROR(
        ReadAt(start + tensor.row_order[offset / row_bytes] * row_bytes + within, to.first(count)));
    offset += count;
    to = to.subspan(count);
  }
  return absl::OkStatus();
}

absl::Status TensorFile::ReadAt(uint64_t position, std::span<std::byte> to) const {
  while (!to.empty()) {
    const ssize_t count = pread(descriptor_, to.data(), to.size(), static_cast<off_t>(position));
    if (count == 0) return DamagedFile(path_, absl::StrCat("truncated: it has no byte ", position));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return SystemError();
    position += count;
    to = to.subspan(count);
  }
  return absl::OkStatus();
}

absl::Status TensorFile::SystemError() const {
  const int error = errno;
  if (error == ENOENT) return absl::NotFoundError(path_ + ": missing; download it again");
  return absl::FailedPreconditionError(
      absl::StrCat(path_, ": ", std::generic_category().message(error)));
}

}  // namespace weft
