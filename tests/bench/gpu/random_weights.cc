#include "tests/bench/gpu/random_weights.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>
#include <utility>

#include "kernels/half.h"

namespace weft {

void RandomWeights::AddFloats(const std::string& name, std::vector<int> shape) {
  entries_.push_back({name, "F16", std::move(shape), &floats_});
}

void RandomWeights::AddNorm(const std::string& module, int width) {
  entries_.push_back({module + ".weight", "F16", {width}, &gains_});
}

void RandomWeights::AddGptq(const std::string& module, int inputs, int outputs) {
  const int groups = inputs / kGptqGroup;
  entries_.push_back({module + ".qweight", "I32", {inputs / 8, outputs}, &codes_});
  entries_.push_back({module + ".qzeros", "I32", {groups, outputs / 8}, &zeros_});
  entries_.push_back({module + ".scales", "F16", {groups, outputs}, &scales_});
}

void RandomWeights::AddMxFp4Stack(const std::string& name, int experts, int inputs, int outputs) {
  entries_.push_back({name + "_blocks", "U8", {experts, outputs, inputs / 32, 16}, &codes_});
  entries_.push_back({name + "_scales", "U8", {experts, outputs, inputs / 32}, &exponents_});
}

bool RandomWeights::Write(const std::filesystem::path& path) {
  std::ofstream file(path, std::ios::binary);
  const auto write = [&](const void* data, size_t bytes) {
    file.write(static_cast<const char*>(data), static_cast<std::streamsize>(bytes));
  };
  const std::string header = Header();
  const uint64_t header_bytes = header.size();
  write(&header_bytes, sizeof header_bytes);
  write(header.data(), header.size());
  for (const Entry& entry : entries_) {
    // Each tensor starts somewhere else in its pattern.
    size_t first = random_.Below(kPatternWords);
    for (size_t left = entry.bytes(); left > 0; first = 0) {
      const size_t bytes = std::min(left, (kPatternWords - first) * sizeof(uint32_t));
      write(entry.pattern->data() + first, bytes);
      left -= bytes;
    }
  }
  return file.flush().good();
}

size_t RandomWeights::Entry::bytes() const {
  size_t count = dtype == "U8" ? 1 : dtype == "F16" ? 2 : 4;
  for (const int size : shape) count *= size;
  return count;
}

RandomWeights::Pattern RandomWeights::Halves(float low, float high) {
  Pattern words(kPatternWords);
  for (uint32_t& word : words) {
    word = FloatToF16(random_.Uniform(low, high));
    word |= uint32_t{FloatToF16(random_.Uniform(low, high))} << 16;
  }
  return words;
}

// From 1 to 15, so that they centre on zero both as GPTQ's integers and as FP4.
RandomWeights::Pattern RandomWeights::Codes() {
  Pattern words(kPatternWords);
  for (uint32_t& word : words) {
    for (int i = 0; i < 8; ++i) word = word << 4 | (1 + random_.Below(15));
  }
  return words;
}

std::string RandomWeights::Header() const {
  nlohmann::json tensors;
  size_t offset = 0;
  for (const Entry& entry : entries_) {
    tensors[entry.name] = {{"dtype", entry.dtype},
                           {"shape", entry.shape},
                           {"data_offsets", {offset, offset + entry.bytes()}}};
    offset += entry.bytes();
  }
  std::string header = tensors.dump();
  header.resize(RoundUp(header.size(), size_t{8}), ' ');
  return header;
}

}  // namespace weft
