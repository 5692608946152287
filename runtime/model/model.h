// A decoder on a back end.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "runtime/model/config.h"
#include "runtime/model/model_files.h"
#include "runtime/model/weight_options.h"

namespace weft {

// Like all that a back end makes, it is used by one thread at a time and must not outlive it.
class Model {
 public:
  // Reads and quantizes on up to `threads` threads, which changes no bit. A model that the back end
  // cannot run, or has no room for, is refused before any weight is read.
  static absl::StatusOr<std::unique_ptr<Model>> Load(const ModelFiles& files, Backend& backend,
                                                     const WeightOptions& options, int threads);

  virtual ~Model() = default;

  virtual const ModelConfig& config() const = 0;
  virtual size_t weight_bytes() const = 0;
  // How the weights are held, such as "bf16, quantized to int8 at load; int8 head".
  virtual const std::string& description() const = 0;
  // Covers every weight byte that was read, the settings that shape the arithmetic, and the way
  // that the weights are held. The same for the same files on any machine.
  virtual uint64_t digest() const = 0;

  // Allocates the activations and the rotary table. Call it before the first Forward; another call
  // replaces them, and so needs a new Pipeline.
  virtual absl::Status Reserve(const BatchLimits& limits) = 0;

  // Queues a whole step, from embedding to sampling. Allocates nothing.
  virtual void Forward(Step& step, KvCache& cache) const = 0;
};

}  // namespace weft
