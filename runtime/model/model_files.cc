#include "runtime/model/model_files.h"

#include <utility>

#include "runtime/base/status.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/model/layout.h"

namespace weft {

absl::StatusOr<ModelFiles> ModelFiles::Open(const std::filesystem::path& folder) {
  ModelFiles files;
  WEFT_ASSIGN_OR_RETURN(files.config, ReadModelConfig(folder));
  WEFT_ASSIGN_OR_RETURN(files.generation, ReadGenerationDefaults(folder, files.config.vocabulary));
  WEFT_ASSIGN_OR_RETURN(const QuantizationConfig quantization, ReadQuantizationConfig(folder));
  WEFT_ASSIGN_OR_RETURN(Checkpoint checkpoint, Checkpoint::Open(folder, quantization));
  files.checkpoint = std::make_shared<const Checkpoint>(std::move(checkpoint));
  WEFT_ASSIGN_OR_RETURN(ModelLayout layout, FindLayout(files.config, *files.checkpoint));
  // Quantizers often change the type and leave config.json's word for it behind.
  files.config.dtype = layout.embedding.value_or(layout.head).dtype;
  files.config.tied_embeddings = !layout.embedding;
  files.layout = std::make_shared<const ModelLayout>(std::move(layout));
  return files;
}

}  // namespace weft
