// A safetensors file: 8 bytes that give the length of a JSON header, the header, and the tensors'
// bytes end to end.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/checkpoint/tensor_file.h"

namespace weft {

// Checks that the tensors fill `data_bytes` exactly, each with the bytes that its shape calls for.
absl::StatusOr<std::vector<StoredTensor>> ParseSafetensorsHeader(std::string_view header,
                                                                 uint64_t data_bytes,
                                                                 const std::string& source);

absl::StatusOr<std::unique_ptr<TensorFile>> OpenSafetensors(const std::filesystem::path& path);

}  // namespace weft
