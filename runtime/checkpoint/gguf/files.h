// A model in GGUF: one file, or several parts named STEM-00001-of-0000N.gguf and so on.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/base/json.h"
#include "runtime/checkpoint/tensor_file.h"

namespace weft::gguf {

// A model is a folder or else a GGUF file, whatever the file's name.
bool IsFile(const std::filesystem::path& model);

// Without the ending, and without the number of a part.
std::string StemOf(const std::string& name);

// All the parts that the name implies, in order; or else just that name.
std::vector<std::string> PartsOf(const std::string& name);

struct Files {
  // Reads only headers. `path` may be any of the parts. NOT_FOUND if one of them is missing.
  static absl::StatusOr<Files> Open(const std::filesystem::path& path);

  const std::string& source() const { return parts.front()->path(); }
  // Null if there is none.
  const StoredTensor* Find(const std::string& name) const;

  JsonField metadata;
  std::vector<std::unique_ptr<TensorFile>> parts;
  std::map<std::string, const StoredTensor*> tensors;
};

}  // namespace weft::gguf
