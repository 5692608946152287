// What a checkpoint's settings say about its quantization. Widths, groups and orders are taken from
// the tensors wherever those tell; this is the rest.
#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <limits>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/checkpoint/module_patterns.h"

namespace weft {

enum class WeightFormat { kFloat, kGptq, kAwq, kCompressedTensors, kGguf, kFp8, kMxFp4, kNvFp4 };

std::string NameOf(WeightFormat format);

constexpr bool IsMinifloat(WeightFormat format) { return format >= WeightFormat::kFp8; }

// The weights that share a scale.
struct Block {
  static constexpr int kWhole = std::numeric_limits<int>::max();

  int outputs = 1;
  int inputs = kWhole;

  Block Within(int all_outputs, int all_inputs) const {
    return {std::min(outputs, all_outputs), std::min(inputs, all_inputs)};
  }
  bool operator==(const Block&) const = default;
};

// How the settings say that some modules are quantized.
struct Scheme {
  WeightFormat format = WeightFormat::kFloat;
  int bits = 0;
  Block block;
  std::optional<ModulePatterns> modules;  // If absent, it is for all that no other scheme names.
};

// How a GPTQ file stores a zero point z.
enum class GptqZeros {
  kLessOne,         // Format "gptq": z - 1, wrapping inside its own field.
  kLessOneInWords,  // The same from GPTQModel, where a wrap borrows from the next field.
  kPlain,           // Format "gptq_v2".
};

struct QuantizationConfig {
  // Whether some modules may have that format.
  bool Names(WeightFormat other) const;
  // What to expect of a module whose tensors are not at hand. Null for floats.
  const Scheme* SchemeOf(std::string_view module) const;

  WeightFormat format = WeightFormat::kFloat;  // The first, if the schemes have several.
  std::vector<Scheme> schemes;
  ModulePatterns float_modules;

  // The rest is about integer codes.
  int bits = 4;
  std::set<int> group_sizes;         // Empty: a group is a whole column.
  std::set<int> module_group_sizes;  // Those that single modules have instead.
  bool act_order = false;            // Groups are not runs of consecutive inputs.
  bool asymmetric = false;
  bool all_symmetric = false;  // The settings promise it of every GPTQ layer.
  GptqZeros zeros = GptqZeros::kLessOne;
  int gptqmodel_version = 0;  // 100 * major + minor, if that tool wrote the file.
  std::string file_stem;      // May be empty, or stale.
};

// The files in which AutoGPTQ, AutoAWQ and ModelOpt keep their settings.
inline constexpr std::array kQuantizationFiles = {"quantize_config.json", "quant_config.json",
                                                  "hf_quant_config.json"};

// Looks in config.json and in those files. Refuses, by name, every format and setting that would
// change the meaning of the tensors and is not implemented. A GGUF file has no such settings.
absl::StatusOr<QuantizationConfig> ReadQuantizationConfig(const std::filesystem::path& folder);

}  // namespace weft
