// The text model's tensors in a folder or a GGUF file, by the names that families use, whichever
// files they lie in.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/checkpoint/quantization_config.h"
#include "runtime/checkpoint/tensor_file.h"

namespace weft {

// Says what `folder` is instead, if it is not a model in the Hugging Face layout.
absl::Status CheckModelFolder(const std::filesystem::path& folder);

// Thread-safe.
class Checkpoint {
 public:
  // Reads only headers. NOT_FOUND if the weights, or some of them, have not been downloaded.
  static absl::StatusOr<Checkpoint> Open(const std::filesystem::path& model,
                                         const QuantizationConfig& quantization);

  // The weights file, or the index of the shards.
  const std::string& source() const { return source_; }
  bool is_gguf() const { return is_gguf_; }
  const QuantizationConfig& quantization() const { return quantization_; }
  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }

  // Null if there is none.
  const StoredTensor* Find(const std::string& name) const;

 private:
  static absl::StatusOr<Checkpoint> OpenGguf(const std::filesystem::path& path);
  absl::Status AddFile(const std::filesystem::path& path);

  std::string source_;
  bool is_gguf_ = false;
  QuantizationConfig quantization_;
  std::vector<std::unique_ptr<TensorFile>> files_;
  std::map<std::string, StoredTensor> tensors_;
};

}  // namespace weft
