// The start of a GGUF file: its metadata, and the list of the tensors that follow.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/base/json.h"
#include "runtime/checkpoint/tensor_file.h"

namespace weft::gguf {

struct Header {
  JsonField metadata;  // One object, whose keys have dots in them. Its texts may be any bytes.
  std::vector<StoredTensor> tensors;  // Shapes have the outermost axis first, as PyTorch's do.
  uint64_t data_start = 0;
};

// Fills `to` from the file, starting at `position`.
using ByteSource = absl::FunctionRef<absl::Status(uint64_t position, std::span<std::byte> to)>;

// Checks that every tensor has a type which Weft reads, and has bytes of its own within the file.
// It reads on from the start, in growing pieces. An error is one line that starts with `source`.
absl::StatusOr<Header> ReadHeader(ByteSource read, uint64_t file_bytes, const std::string& source);

}  // namespace weft::gguf
