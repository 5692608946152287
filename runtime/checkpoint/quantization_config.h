// What a checkpoint's settings say about its quantization. Widths, groups and orders are taken from
// the tensors wherever those tell; this is the rest.
#pragma once

#include <array>
#include <filesystem>
#include <set>
#include <string>

#include "absl/status/statusor.h"

namespace weft {

enum class WeightFormat { kFloat, kGptq, kAwq, kCompressedTensors };

std::string NameOf(WeightFormat format);

// How a GPTQ file stores a zero point z.
enum class GptqZeros {
  kLessOne,         // Format "gptq": z - 1, wrapping inside its own field.
  kLessOneInWords,  // The same from GPTQModel, where a wrap borrows from the next field.
  kPlain,           // Format "gptq_v2".
};

struct QuantizationConfig {
  WeightFormat format = WeightFormat::kFloat;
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
// change the meaning of the tensors and is not implemented.
absl::StatusOr<QuantizationConfig> ReadQuantizationConfig(const std::filesystem::path& folder);

}  // namespace weft
