// A decoder's weights in a back end's memory, and how they get there.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "runtime/model/model_files.h"
#include "runtime/model/weight_plan.h"

namespace weft {

// Linear layers that read one input and between them make one output. Usually they are fused into
// a single part; layers whose quantization differs cannot be.
struct Projection {
  struct Part {
    std::unique_ptr<LinearLayer> layer;
    int first_column = 0;
    int columns = 0;
    Combine combine = Combine::kStore;
  };
  std::vector<Part> parts;
};

struct BlockWeights {
  std::unique_ptr<NormLayer> attention_norm;
  Projection qkv;
  std::unique_ptr<NormLayer> query_norm;  // Null in most families, as is the next.
  std::unique_ptr<NormLayer> key_norm;
  std::unique_ptr<LinearLayer> attention_output;
  std::unique_ptr<NormLayer> mlp_norm;  // Null if the MLP shares the attention's.
  Projection mlp_input;                 // Includes the activation.
  std::unique_ptr<LinearLayer> mlp_output;
};

struct DecoderWeights {
  std::unique_ptr<LinearLayer> embedding;  // Null if the head serves as the table too.
  std::vector<BlockWeights> blocks;
  std::unique_ptr<NormLayer> final_norm;
  std::unique_ptr<LinearLayer> head;
  size_t bytes = 0;
  uint64_t digest = 0;
};

// Holds one projection at a time in host memory, beside what the back end keeps.
absl::StatusOr<DecoderWeights> LoadDecoderWeights(const ModelFiles& files, const WeightPlan& plan,
                                                  Backend& backend, int threads);

// RESOURCE_EXHAUSTED if the back end has failed, which before any step means that memory ran out.
absl::Status CheckAllocations(const Backend& backend);

}  // namespace weft
