// A LoRA adapter as the peft library saves it.
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/checkpoint/tensor_file.h"

namespace weft {

struct PeftFiles {
  static constexpr const char* kNames[] = {"adapter_config.json", "adapter_model.safetensors"};

  explicit PeftFiles(const std::filesystem::path& folder)
      : config(folder / kNames[0]), weights(folder / kNames[1]) {}

  std::filesystem::path config;
  std::filesystem::path weights;
};

// Adds scale * up * (down * x) to a linear layer.
struct PeftModule {
  const StoredTensor* down = nullptr;  // lora_A: [rank, inputs]
  const StoredTensor* up = nullptr;    // lora_B: [outputs, rank]
  int rank = 0;
  float scale = 0;
};

struct PeftAdapter {
  // Reads the settings and the header. Refuses anything but plain LoRA on linear layers.
  static absl::StatusOr<PeftAdapter> Open(const PeftFiles& files);

  size_t values() const;
  int highest_rank() const;

  std::shared_ptr<const TensorFile> file;
  // By the names that families use. Those for images or sound are left out.
  std::map<std::string, PeftModule> modules;
  DType dtype = DType::kF32;  // It holds every value exactly.
};

}  // namespace weft
