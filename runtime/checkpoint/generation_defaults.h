#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"

namespace weft {

// What a checkpoint's author suggests for generation. Every value that is set is in range.
struct GenerationDefaults {
  // All that config.json and generation_config.json name inside the vocabulary, rising. The
  // tokenizer's files may name one more, as text.
  std::vector<int32_t> eos_token_ids;
  std::optional<bool> do_sample;
  std::optional<float> temperature;
  std::optional<int> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
};

absl::StatusOr<GenerationDefaults> ReadGenerationDefaults(const std::filesystem::path& folder,
                                                          int vocabulary);

}  // namespace weft
