#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cuda/options.h"
#include "runtime/model/weight_options.h"

namespace weft {

struct AdapterSource {
  std::string name;
  std::filesystem::path folder;
};

struct AdapterOptions {
  std::vector<AdapterSource> initial;
  std::optional<std::filesystem::path> folder;  // If set, adapters in it may be loaded later.
  std::optional<int> room_mebibytes;            // For those.

  bool any() const { return !initial.empty() || folder.has_value(); }
};

// One field for each flag of `weft serve` that shapes generation; unset means auto. docs/flags.md
// describes them.
struct GeneratorOptions {
  std::filesystem::path model;  // A folder, or a GGUF file.
  std::string served_name;
  std::optional<DeviceKind> device;
  int cuda_device = 0;
  CudaSwitches cuda;
  CudaTuning cuda_tuning;
  std::optional<int> proof_tokens;
  std::optional<int> threads;
  std::optional<int> max_context;
  std::optional<std::filesystem::path> chat_template;
  std::optional<DType> dtype;
  WeightOptions weights;
  AdapterOptions adapters;
  std::optional<int> kv_cache_tokens;
  std::optional<DType> kv_cache_dtype;
  bool int8_kv_cache = false;
  double gpu_memory_fraction = 0.9;
  std::optional<int> max_batch_tokens;
  std::optional<int> max_running;
  int max_draft_tokens = 8;
  int max_queue = 1024;
  int max_queue_tokens = 1 << 22;
  double stall_seconds = 120;
  bool has_streams = true;   // If not, nobody waits for a token, and prompts may fill every batch.
  LoadProgress on_progress;  // Optional.
};

}  // namespace weft
