#include "runtime/model/model_files.h"

#include <utility>

#include "runtime/base/status.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/checkpoint/gguf/files.h"
#include "runtime/model/families/families.h"
#include "runtime/model/layout.h"

namespace weft {

absl::Status CheckModelConfig(const std::filesystem::path& path) {
  if (gguf::IsFile(path)) return ModelFiles::Open(path).status();  // Its header lists the tensors.
  WEFT_RETURN_IF_ERROR(ReadBlueprint(path).status());
  return ReadQuantizationConfig(path).status();
}

absl::StatusOr<ModelFiles> ModelFiles::Open(const std::filesystem::path& path) {
  WEFT_ASSIGN_OR_RETURN(Blueprint blueprint, ReadBlueprint(path));
  return Open(path, std::move(blueprint));
}

absl::StatusOr<ModelFiles> ModelFiles::Open(const std::filesystem::path& path,
                                            Blueprint blueprint) {
  ModelFiles files;
  WEFT_ASSIGN_OR_RETURN(files.generation,
                        ReadGenerationDefaults(path, blueprint.config.vocabulary));
  WEFT_ASSIGN_OR_RETURN(const QuantizationConfig quantization, ReadQuantizationConfig(path));
  WEFT_ASSIGN_OR_RETURN(Checkpoint checkpoint, Checkpoint::Open(path, quantization));
  files.checkpoint = std::make_shared<const Checkpoint>(std::move(checkpoint));
  WEFT_ASSIGN_OR_RETURN(ModelLayout layout, FindLayout(blueprint, *files.checkpoint));
  // Quantizers often change the type and leave config.json's word for it behind. But a model that
  // was made in bf16 may need that type's range, however its weights are now stored.
  blueprint.config.made_in_bf16 = blueprint.config.dtype == DType::kBF16;
  blueprint.config.dtype = layout.embedding.value_or(layout.head).dtype;
  files.config = blueprint.config;
  files.blueprint = std::make_shared<const Blueprint>(std::move(blueprint));
  files.layout = std::make_shared<const ModelLayout>(std::move(layout));
  return files;
}

std::optional<std::string> WhyNotOn(const Backend& backend, const Blueprint& blueprint) {
  for (const AttentionShape& shape : blueprint.inventory.attention_shapes) {
    if (std::optional<std::string> reason = backend.Refuses(shape)) return reason;
  }
  for (const LatentShape& shape : blueprint.inventory.latent_shapes) {
    if (std::optional<std::string> reason = backend.RefusesLatent(shape)) return reason;
  }
  if (blueprint.inventory.state_layers > 0) {
    return backend.RefusesDelta(blueprint.inventory.state_shape);
  }
  return std::nullopt;
}

}  // namespace weft
