// Starts a model as the server does, and runs one sequence at a time through its engine.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/engine/engine.h"
#include "runtime/generator/device_model.h"

namespace weft {

// For sequences of up to `context` tokens, one at a time.
GeneratorOptions OptionsFor(int context, const WeightOptions& weights = {});

// `backend` outlives the result.
absl::StatusOr<std::unique_ptr<DeviceModel>> LoadModel(const ModelFiles& files, Backend& backend,
                                                       const GeneratorOptions& options);
absl::StatusOr<std::unique_ptr<DeviceModel>> LoadModel(const std::filesystem::path& folder,
                                                       Backend& backend,
                                                       const GeneratorOptions& options);

// Results are missing if the engine failed. If the options have an adapter, every sequence has it.
class Runner {
 public:
  Runner(std::unique_ptr<DeviceModel> device, const GeneratorOptions& options);

  // A result for each token of `text` after the first.
  std::vector<SampleResult> Score(std::span<const int32_t> text, int top_logprobs);

  std::vector<int32_t> Greedy(std::span<const int32_t> prompt, int count);

 private:
  std::vector<SampleResult> Run(SequenceSpec spec);

  std::unique_ptr<DeviceModel> device_;
  std::shared_ptr<const Adapter> adapter_;
  Engine engine_;
};

}  // namespace weft
