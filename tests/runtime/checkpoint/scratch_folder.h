// A temporary model folder that a test fills, or copies from a fixture and then spoils.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace weft {

struct RawTensor {
  std::string type;
  std::vector<int64_t> shape;
  std::string bytes;
};

using RawTensors = std::map<std::string, RawTensor>;

template <typename T>
std::string BytesOf(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// The bytes of a safetensors file.
std::string WithHeader(const std::string& header, const std::string& data);

class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::filesystem::path& path() const { return path_; }

  // Copies the files of `folder`, over any of the same name.
  void CopyFrom(const std::filesystem::path& folder) const;

  std::string Read(const std::string& file) const;
  void Write(const std::string& file, const std::string& bytes) const;
  void Remove(const std::string& file) const;
  void Rename(const std::string& file, const std::string& name) const;
  // Applies a JSON merge patch, in which null removes a key.
  void Patch(const std::string& file, const std::string& patch) const;

  RawTensors ReadTensors(const std::string& file = "model.safetensors") const;
  void WriteTensors(const RawTensors& tensors, const std::string& file = "model.safetensors") const;

 private:
  std::filesystem::path path_;
};

}  // namespace weft
