#pragma once

#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "runtime/checkpoint/generation_defaults.h"
#include "runtime/model/config.h"

namespace weft {

class Checkpoint;
struct ModelLayout;

// A model's folder, opened: its settings and the index of its tensors, but no weight yet.
struct ModelFiles {
  // An error is one line that names the file and the cause.
  static absl::StatusOr<ModelFiles> Open(const std::filesystem::path& folder);

  ModelConfig config;
  GenerationDefaults generation;
  std::shared_ptr<const Checkpoint> checkpoint;
  std::shared_ptr<const ModelLayout> layout;  // Points into `checkpoint`.
};

}  // namespace weft
