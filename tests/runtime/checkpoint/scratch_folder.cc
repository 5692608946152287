#include "tests/runtime/checkpoint/scratch_folder.h"

#include <cstdlib>
#include <cstring>
#include <fstream>

#include "kernels/check.h"
#include "nlohmann/json.hpp"
#include "runtime/base/files.h"

namespace weft {

namespace fs = std::filesystem;

std::string WithHeader(const std::string& header, const std::string& data) {
  return BytesOf(std::vector<uint64_t>{header.size()}) + header + data;
}

ScratchFolder::ScratchFolder() {
  std::string pattern = (fs::temp_directory_path() / "weft-model-XXXXXX").string();
  WEFT_CHECK(mkdtemp(pattern.data()) != nullptr);
  path_ = pattern;
}

ScratchFolder::~ScratchFolder() { fs::remove_all(path_); }

void ScratchFolder::CopyFrom(const fs::path& folder) const {
  for (const fs::path& file : fs::directory_iterator(folder)) {
    Write(file.filename(), ReadFile(file).value());
  }
}

std::string ScratchFolder::Read(const std::string& file) const {
  return ReadFile(path_ / file).value();
}

void ScratchFolder::Write(const std::string& file, const std::string& bytes) const {
  std::ofstream out(path_ / file, std::ios::binary);
  WEFT_CHECK(out << bytes << std::flush);
}

void ScratchFolder::Remove(const std::string& file) const { WEFT_CHECK(fs::remove(path_ / file)); }

void ScratchFolder::Rename(const std::string& file, const std::string& name) const {
  fs::rename(path_ / file, path_ / name);
}

void ScratchFolder::Patch(const std::string& file, const std::string& patch) const {
  nlohmann::json json = nlohmann::json::parse(ReadFile(path_ / file).value_or("{}"));
  json.merge_patch(nlohmann::json::parse(patch));
  Write(file, json.dump());
}

RawTensors ScratchFolder::ReadTensors(const std::string& file) const {
  const std::string bytes = Read(file);
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), sizeof length);
  const nlohmann::json header = nlohmann::json::parse(bytes.substr(sizeof length, length));
  RawTensors tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    const size_t start = entry["data_offsets"][0];
    const size_t end = entry["data_offsets"][1];
    tensors[name] = {entry["dtype"], entry["shape"],
                     bytes.substr(sizeof length + length + start, end - start)};
  }
  return tensors;
}

void ScratchFolder::WriteTensors(const RawTensors& tensors, const std::string& file) const {
  nlohmann::json header = nlohmann::json::object();
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    header[name] = {{"dtype", tensor.type},
                    {"shape", tensor.shape},
                    {"data_offsets", {data.size(), data.size() + tensor.bytes.size()}}};
    data += tensor.bytes;
  }
  Write(file, WithHeader(header.dump(), data));
}

}  // namespace weft
