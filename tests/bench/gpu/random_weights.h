// A safetensors file of random tensors, written about as fast as the disk takes it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "tests/support/random.h"

namespace weft {

class RandomWeights {
 public:
  static constexpr int kGptqGroup = 128;

  // Near 0, as a matrix or a bias is.
  void AddFloats(const std::string& name, std::vector<int> shape);
  // Near 1.
  void AddNorm(const std::string& module, int width);
  // Of 4 bits, symmetric.
  void AddGptq(const std::string& module, int inputs, int outputs);
  // As gpt-oss stores its experts.
  void AddMxFp4Stack(const std::string& name, int experts, int inputs, int outputs);

  bool Write(const std::filesystem::path& path);

 private:
  // A tensor repeats a run of words until it is full.
  using Pattern = std::vector<uint32_t>;

  struct Entry {
    std::string name;
    std::string_view dtype;
    std::vector<int> shape;
    const Pattern* pattern;

    size_t bytes() const;
  };

  // A prime, so that no two rows of a matrix are alike.
  static constexpr int kPatternWords = 1000003;

  Pattern Halves(float low, float high);
  Pattern Codes();
  std::string Header() const;

  Random random_{1};
  const Pattern codes_ = Codes();
  const Pattern zeros_ = Pattern(kPatternWords, 0x77777777);  // GPTQ stores a zero point less one.
  const Pattern exponents_ = Pattern(kPatternWords, 0x77777777);  // Each byte means 2^-8.
  const Pattern scales_ = Halves(0.002f, 0.004f);
  const Pattern floats_ = Halves(-0.04f, 0.04f);
  const Pattern gains_ = Halves(0.9f, 1.1f);
  std::vector<Entry> entries_;
};

}  // namespace weft
