// Which tensors of a checkpoint make up each part of a decoder.
#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/checkpoint/layer_finder.h"
#include "runtime/model/config.h"

namespace weft {

struct StoredNorm {
  const StoredTensor* scale = nullptr;
  const StoredTensor* bias = nullptr;
};

struct StoredBlock {
  StoredNorm attention_norm;
  std::vector<StoredLinear> qkv;
  std::optional<StoredNorm> query_norm;
  std::optional<StoredNorm> key_norm;
  StoredLinear attention_output;
  std::optional<StoredNorm> mlp_norm;
  std::vector<StoredLinear> mlp_input;  // Gate and up, or up alone.
  StoredLinear mlp_output;
};

struct ModelLayout {
  std::optional<StoredLinear> embedding;  // Absent if the head serves as the table too.
  std::vector<StoredBlock> blocks;
  StoredNorm final_norm;
  StoredLinear head;

  // The linear layers of all blocks.
  std::vector<StoredLinear> body() const;
};

absl::StatusOr<ModelLayout> FindLayout(const ModelConfig& config, const Checkpoint& checkpoint);

// The layout that the settings alone suggest. It has sizes, and no tensors.
ModelLayout AssumeLayout(const ModelConfig& config, const QuantizationConfig& quantization);

}  // namespace weft
