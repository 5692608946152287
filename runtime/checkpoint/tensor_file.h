// A file that holds tensors, whatever its format. It is read with pread, so no page of it counts as
// this process's memory, and a file that shrinks under us gives an error instead of SIGBUS.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/tensor.h"

namespace weft {

class TensorFile;

struct StoredTensor {
  std::string name;
  std::string type;  // As the file spells it: "BF16", "I32", "Q4_K".
  std::vector<int64_t> shape;
  uint64_t offset = 0;  // From the end of the header.
  uint64_t bytes = 0;
  const TensorFile* file = nullptr;
  // If not empty, where the file has each index of the first axis, counted from `offset`.
  std::vector<int64_t> row_order;

  std::optional<DType> float_type() const;
  // These three are for a tensor with no row order. Slice takes one index of the first axis.
  StoredTensor Slice(size_t index) const;
  StoredTensor Rows(int64_t first, int64_t count) const;
  StoredTensor Rows(std::vector<int64_t> order) const;
  // "FILE: tensor NAME PROBLEM"
  absl::Status Error(const std::string& problem) const;
};

// "SOURCE: PROBLEM; download it again"
absl::Status DamagedFile(const std::string& source, const std::string& problem);

// Thread-safe, once it has its tensors.
class TensorFile {
 public:
  // NOT_FOUND if the file is missing, or is only a Git LFS pointer to it.
  static absl::StatusOr<std::unique_ptr<TensorFile>> Open(const std::filesystem::path& path);

  explicit TensorFile(const std::filesystem::path& path) : path_(path.string()) {}
  TensorFile(const TensorFile&) = delete;
  TensorFile& operator=(const TensorFile&) = delete;
  ~TensorFile();

  const std::string& path() const { return path_; }
  uint64_t size() const { return size_; }
  const std::vector<StoredTensor>& tensors() const { return tensors_; }

  void SetTensors(std::vector<StoredTensor> tensors, uint64_t data_start);

  // Fills `to` from the tensor's bytes, starting `offset` into them.
  absl::Status Read(const StoredTensor& tensor, uint64_t offset, std::span<std::byte> to) const;
  absl::Status ReadAt(uint64_t position, std::span<std::byte> to) const;

 private:
  absl::Status SystemError() const;

  std::string path_;
  int descriptor_ = -1;
  uint64_t size_ = 0;
  uint64_t data_start_ = 0;
  std::vector<StoredTensor> tensors_;
};

}  // namespace weft
