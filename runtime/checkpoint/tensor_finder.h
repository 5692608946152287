// Finds a checkpoint's tensors and checks their types and shapes, so that a wrong file is refused
// before any weight is read.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "runtime/checkpoint/checkpoint.h"

namespace weft {

using TensorShape = std::vector<int64_t>;
using TensorTypes = std::initializer_list<std::string_view>;

inline const TensorTypes kFloatTypes = {"F16", "BF16", "F32"};

// The first problem sticks, and Finish gives it. What was found is of no use after one.
class TensorFinder {
 public:
  explicit TensorFinder(const Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

  const Checkpoint& checkpoint() const { return checkpoint_; }
  bool ok() const { return status_.ok(); }
  void Refuse(const absl::Status& problem) { status_.Update(problem); }

  const StoredTensor* Required(const std::string& name, TensorTypes types,
                               const TensorShape& shape);
  // Null if there is none.
  const StoredTensor* Optional(const std::string& name, TensorTypes types,
                               const TensorShape& shape);
  const StoredTensor* Vector(const std::string& name, int size);
  // One float for each of `stack` layers, or just one, with any number of axes of size 1.
  const StoredTensor* Number(const std::string& name, int stack = 0);
  // The tensor may be there, and is not needed.
  void Ignore(const std::string& name) { claimed_.insert(checkpoint_.Find(name)); }

  // Also refuses a tensor that was not asked for: leaving it out might change the model's answers.
  absl::Status Finish(std::span<const std::string> unused_prefixes = {}) const;

 private:
  // What says which tensors there must be.
  const char* Settings() const {
    return checkpoint_.is_gguf() ? "the file's metadata" : "config.json";
  }

  const Checkpoint& checkpoint_;
  std::set<const StoredTensor*> claimed_;
  absl::Status status_;
};

}  // namespace weft
