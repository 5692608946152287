#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace weft {

// For a checkpoint, and as many again for a request.
inline constexpr int kMaxStopStrings = 64;
inline constexpr int kMaxStopStringBytes = 1024;

// What a checkpoint's author suggests for generation. Every value that is set is in range.
struct GenerationDefaults {
  // All that config.json and generation_config.json name inside the vocabulary, rising. The
  // tokenizer's files may name one more, as text.
  std::vector<int32_t> eos_token_ids;
  std::vector<std::string> stop_strings;
  std::optional<int> max_new_tokens;
  std::optional<bool> do_sample;
  std::optional<float> temperature;
  std::optional<int> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
  std::optional<float> presence_penalty;
};

absl::StatusOr<GenerationDefaults> ReadGenerationDefaults(const std::filesystem::path& model,
                                                          int vocabulary);

}  // namespace weft
