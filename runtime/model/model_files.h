#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/checkpoint/generation_defaults.h"
#include "runtime/model/config.h"

namespace weft {

class Backend;
class Checkpoint;
struct Blueprint;
struct ModelLayout;

// Refuses what a model's settings alone show that Weft cannot run. It needs no weights.
absl::Status CheckModelConfig(const std::filesystem::path& path);

// Why that back end cannot run one of the layers, if it cannot.
std::optional<std::string> WhyNotOn(const Backend& backend, const Blueprint& blueprint);

// A model's folder or GGUF file, opened: its settings and the index of its tensors, but no weight
// yet.
struct ModelFiles {
  // An error is one line that names the file and the cause.
  static absl::StatusOr<ModelFiles> Open(const std::filesystem::path& path);
  // For layers that were composed by the caller, rather than by config.json's family.
  static absl::StatusOr<ModelFiles> Open(const std::filesystem::path& path, Blueprint blueprint);

  ModelConfig config;
  GenerationDefaults generation;
  std::shared_ptr<const Blueprint> blueprint;
  std::shared_ptr<const Checkpoint> checkpoint;
  std::shared_ptr<const ModelLayout> layout;  // Points into `checkpoint`.
};

}  // namespace weft
