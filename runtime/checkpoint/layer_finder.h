// Finds a model's layers among a checkpoint's tensors and checks their types and shapes, so that a
// wrong file is refused before any weight is read.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "runtime/checkpoint/checkpoint.h"

namespace weft {

struct StoredLinear {
  int inputs = 0;
  int outputs = 0;
  bool biased = false;  // If not, a `bias` must be all zeros, as AutoGPTQ's are.
  WeightFormat format = WeightFormat::kFloat;
  DType dtype = DType::kF32;  // Of float weights.
  int bits = 0;               // Of quantized ones, as are the next two.
  int groups = 0;
  int group_size = 0;  // 0 if only `group_of_input` tells.
  const StoredTensor* weights = nullptr;
  const StoredTensor* scales = nullptr;
  const StoredTensor* zeros = nullptr;
  const StoredTensor* group_of_input = nullptr;
  const StoredTensor* bias = nullptr;
};

// The first problem sticks, and Finish gives it. What was found is of no use after one.
class LayerFinder {
 public:
  explicit LayerFinder(const Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

  bool HasLinear(const std::string& module) const;
  StoredLinear Linear(const std::string& module, int inputs, int outputs, bool biased);
  StoredLinear FloatLinear(const std::string& module, int inputs, int outputs);
  const StoredTensor* Vector(const std::string& name, int size);

  // Also refuses a tensor that was not asked for: leaving it out might change the model's answers.
  absl::Status Finish() const;

 private:
  enum class Kind { kFloat, kWords };

  const StoredTensor* Required(const std::string& name, Kind kind,
                               const std::vector<int64_t>& shape);
  const StoredTensor* Optional(const std::string& name, Kind kind,
                               const std::vector<int64_t>& shape);
  int64_t Extent(const std::string& name, int axis) const;
  int CountGroups(const std::string& scales, int axis, int inputs) const;

  void FindGptq(const std::string& module, StoredLinear& layer);
  void FindAwq(const std::string& module, StoredLinear& layer);
  void FindCompressedTensors(const std::string& module, StoredLinear& layer);
  void FindGroupSize(StoredLinear& layer);

  const Checkpoint& checkpoint_;
  std::set<std::string> claimed_;
  absl::Status status_;
};

}  // namespace weft
