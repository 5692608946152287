// What config.json says about a decoder, in terms common to every family.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"

namespace weft {

struct RotaryConfig {
  RotaryStyle style = RotaryStyle::kHalves;
  std::vector<float> frequencies;  // Radians a position, for each pair of channels.
  float amplitude = 1;             // Multiplies cos and sin.
  std::string scaling = "none";    // The rule behind those, for people.
};

// Where a family keeps its tensors. Names inside a block follow `blocks`, its number and a dot.
struct TensorNames {
  std::string embedding;
  std::string blocks;
  std::string attention_norm;
  std::string query;
  std::string key;
  std::string value;
  std::string
      query_norm;  // Empty, as is the next, unless each head is normed before it is rotated.
  std::string key_norm;
  std::string attention_output;
  std::string mlp_norm;  // Empty: attention and the MLP read one norm, in parallel.
  std::string gate;      // Empty: the MLP has no gate.
  std::string up;
  std::string down;
  std::string final_norm;
  std::string head;
};

// Which linear layers have a bias.
struct Biases {
  bool qkv = false;
  bool attention_output = false;
  bool mlp = false;
  bool head = false;
};

struct ModelConfig {
  std::string architecture;  // config.json's model_type, such as "llama".
  int layers = 0;
  int hidden_size = 0;
  int mlp_size = 0;
  AttentionShape attention;
  int vocabulary = 0;         // Rows of the head, which may be more than the tokenizer has.
  int context = 0;            // The longest sequence that the model is made for.
  DType dtype = DType::kF32;  // Of the checkpoint's float weights.
  bool tied_embeddings = false;
  NormKind norm = NormKind::kRms;
  float norm_epsilon = 0;
  Activation activation = Activation::kSilu;
  Biases biases;
  RotaryConfig rotary;
  std::vector<int> windows;  // AttentionOptions::window of each layer.
  TensorNames names;
};

// Refuses, by name, a family or a setting that is not implemented. `dtype` is what the file claims.
absl::StatusOr<ModelConfig> ReadModelConfig(const std::filesystem::path& folder);

}  // namespace weft
