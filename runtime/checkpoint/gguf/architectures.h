// llama.cpp's architectures, as Weft's families.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "runtime/base/json.h"

namespace weft::gguf {

struct Architecture {
  std::string name;
  std::string model_type;
  // The converter has reordered each query head and key head, so that rotation pairs neighbours.
  bool interleaves_heads = false;
  // Likewise DeltaNet's value heads, so that consecutive ones have different key heads.
  bool alternates_key_heads = false;
  // What the family calls these modules of a layer.
  std::string router = "mlp.gate";
  std::string experts = "mlp.experts";
  std::string shared_experts = "mlp.shared_experts";
};

// Refuses a file that holds no model which Weft runs.
absl::StatusOr<Architecture> ReadArchitecture(const JsonField& metadata);

}  // namespace weft::gguf
