// Runs sequences through layers of attention on a back end, in any schedule.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "tests/support/steps.h"

namespace weft::attention_test {

// For each step, how many new tokens each sequence brings.
using Schedule = std::vector<std::vector<int>>;

// One layer, and what it is given.
struct Problem {
  AttentionShape shape;
  AttentionOptions options;  // Without `appends`, an operation with other queries appends first.
  RotaryTable rotary;
  DType cache_dtype = DType::kF16;
  reference::AttentionExtras extras;
  std::vector<HostMatrix> sequences;  // Their rows of qkv.

  int out_columns() const { return shape.query_heads * shape.head_size; }
  int qkv_columns() const { return (shape.query_heads + 2 * shape.kv_heads) * shape.head_size; }

  HostMatrix Reference(size_t sequence) const {
    return reference::Attention(shape, options, rotary, cache_dtype, sequences[sequence], 0,
                                extras);
  }
};

// Each layer has a cache of its own, whose pages are shuffled and start full of NaN.
class Runner {
 public:
  // The layers' sequences have the same lengths.
  Runner(Backend& backend, std::span<const Problem> layers, uint64_t seed);
  Runner(Backend& backend, const Problem& problem, uint64_t seed);
  ~Runner();

  void RecordSteps() { pipeline_->RecordSteps(); }

  // From now on `sequence` starts after `tokens` that are in the first sequence's pages.
  void Share(int sequence, int tokens);

  // Gives the outputs of each sequence in the first layer, then in the next, and so on.
  std::vector<HostMatrix> Run(const Schedule& schedule);

 private:
  class Layer;

  std::vector<std::vector<int32_t>> page_tables_;
  std::map<size_t, int> shared_;
  std::vector<Layer> layers_;
  std::unique_ptr<Pipeline> pipeline_;
};

}  // namespace weft::attention_test
