// Runs sequences through layers of attention on a back end, in any schedule.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "tests/kernels/attention/page_tables.h"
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
  // If set, the layer is this one. `shape` and `extras` are unused, and of `options` only the layer
  // counts. A sequence's row is its queries and then its latent.
  std::optional<LatentWeights> latent;

  int query_columns() const;
  int qkv_columns() const;
  int out_columns() const;
  // Its last layer is the problem's.
  KvCacheShape cache_shape() const;

  HostMatrix Reference(size_t sequence) const;
};

// Each layer has a cache of its own, whose pages are shuffled and start full of NaN.
enum class Paging {
  kKept,   // The caches own their memory, and follow one table that keeps every page.
  kFreed,  // The same, but the table frees the pages that leave the first layer's window.
  // They are placed in one memory, with a table for each window that frees such pages. The caches
  // of a table lie side by side.
  kPlaced,
};

class Runner {
 public:
  // The layers' sequences have the same lengths.
  Runner(Backend& backend, std::span<const Problem> layers, uint64_t seed,
         Paging paging = Paging::kKept);
  Runner(Backend& backend, const Problem& problem, uint64_t seed, Paging paging = Paging::kKept);
  ~Runner();

  void RecordSteps() { pipeline_->RecordSteps(); }

  // From now on `sequence` starts after `tokens` that are in the first sequence's pages.
  void Share(int sequence, int tokens);

  // Gives the outputs of each sequence in the first layer, then in the next, and so on.
  std::vector<HostMatrix> Run(const Schedule& schedule);

 private:
  class Layer;

  // Makes the memory and poisons it, and gives each layer's place.
  std::vector<Placement> Place(Backend& backend, std::span<const Problem> layers);

  PageTables tables_;
  std::unique_ptr<PageMemory> memory_;
  std::map<size_t, int> shared_;
  std::vector<Layer> layers_;
  std::unique_ptr<Pipeline> pipeline_;
};

}  // namespace weft::attention_test
