// What float32 transformers gave, from an expected.json under tests/fixtures.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace weft {

inline constexpr int kExpectedTop = 5;

struct ExpectedReply {
  std::vector<int32_t> prompt;
  std::vector<int32_t> tokens;
};

struct Expected {
  std::vector<int32_t> text;
  std::vector<float> logprobs;                   // Of each token of `text` after the first.
  std::vector<std::vector<float>> top_logprobs;  // The highest at those positions.
  std::vector<ExpectedReply> greedy;
  // Of the real model. Its `text` is scored in separate windows.
  int window = 0;
  double perplexity = 0;
};

// `scored` is the key of the text to score.
Expected ReadExpected(const std::filesystem::path& folder, const char* scored = "scored");

}  // namespace weft
