// A model whose outputs are hashes of what it reads back through the page tables and the slots, so
// that any mistake of the scheduler's changes a token.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "kernels/backend.h"
#include "runtime/engine/sequence_spec.h"
#include "tests/runtime/engine/fake_cache.h"

namespace weft {

inline constexpr int kFakeVocabulary = 50;
// With this top_k most tokens go round a short loop, so that drafts are often right.
inline constexpr int kRepetitiveTopK = 7;

// A batch runs only when it is awaited, as late as a device could run it. Fails the test on a batch
// that breaks the rules of kernels/batch.h.
class FakePipeline : public Pipeline {
 public:
  FakePipeline(const BatchLimits& limits, int pages, int depth, const CacheLayout& layout = {});

  int depth() const override { return depth_; }
  void Submit(const Batch& batch) override;
  std::optional<std::span<const SampleResult>> Wait() override;

 private:
  struct Slot {
    int32_t last_sampled = 0;
    uint64_t history = 0;
  };

  void CheckShape(const Batch& batch) const;

  BatchLimits limits_;
  int depth_;
  FakeCache cache_;
  std::vector<Slot> slots_;
  std::deque<Batch> queue_;
  std::vector<SampleResult> results_;
};

struct FakeOutput {
  std::vector<float> prompt_scores;
  std::vector<int32_t> tokens;
  FinishReason finish = FinishReason::kNotFinished;  // Still so if it failed.

  void Add(const SequenceEvent& event);

  bool operator==(const FakeOutput&) const = default;
};

// What the fake model gives for `spec`, worked out with no batch, page or slot.
FakeOutput RunFakeModelAlone(const SequenceSpec& spec);

}  // namespace weft
