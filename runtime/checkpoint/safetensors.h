// A safetensors file: 8 bytes that give the length of a JSON header, the header, and the tensors'
// bytes end to end. It is read with pread, so no page of it counts as this process's memory, and a
// file that shrinks under us gives an error instead of SIGBUS.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/tensor.h"

namespace weft {

class SafetensorsFile;

struct StoredTensor {
  std::string name;
  std::string type;  // As the file spells it: "BF16", "I32".
  std::vector<int64_t> shape;
  uint64_t offset = 0;  // From the end of the header.
  uint64_t bytes = 0;
  const SafetensorsFile* file = nullptr;

  std::optional<DType> float_type() const;
  // The part at that index of the first axis.
  StoredTensor Slice(size_t index) const;
  // "FILE: tensor NAME PROBLEM"
  absl::Status Error(const std::string& problem) const;
};

// Checks that the tensors fill `data_bytes` exactly, each with the bytes that its shape calls for.
absl::StatusOr<std::vector<StoredTensor>> ParseSafetensorsHeader(std::string_view header,
                                                                 uint64_t data_bytes,
                                                                 const std::string& source);

// Thread-safe.
class SafetensorsFile {
 public:
  // NOT_FOUND if the file is missing, or is only a Git LFS pointer to it.
  static absl::StatusOr<std::unique_ptr<SafetensorsFile>> Open(const std::filesystem::path& path);

  explicit SafetensorsFile(const std::filesystem::path& path) : path_(path.string()) {}
  SafetensorsFile(const SafetensorsFile&) = delete;
  SafetensorsFile& operator=(const SafetensorsFile&) = delete;
  ~SafetensorsFile();

  const std::string& path() const { return path_; }
  const std::vector<StoredTensor>& tensors() const { return tensors_; }

  // Fills `to` from the tensor's bytes, starting `offset` into them.
  absl::Status Read(const StoredTensor& tensor, uint64_t offset, std::span<std::byte> to) const;

 private:
  absl::Status ReadHeader();
  absl::Status ReadAt(uint64_t position, std::span<std::byte> to) const;
  absl::Status SystemError() const;

  std::string path_;
  int descriptor_ = -1;
  uint64_t data_start_ = 0;
  std::vector<StoredTensor> tensors_;
};

}  // namespace weft
